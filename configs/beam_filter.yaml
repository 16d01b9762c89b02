# One of Beam's own transforms between ours. Beam's need Rows, which a ToRows with a schema gives.
pipeline:
  type: chain
  transforms:
    - type: ReadJsonl
      config:
        path: {{ input | default('out/samples/stories.jsonl') | tojson }}
    - type: ToRows
      config:
        schema: {url: string, text: string}
    - type: Filter
      config: {language: python, keep: "len(text) > 200"}
    - type: ByteBPEEncode
      config: {tokenizer: openai-community/gpt2, eos: true}
    - type: WriteDataset
      config:
        path: {{ output | default('out/beam_filter') | tojson }}
