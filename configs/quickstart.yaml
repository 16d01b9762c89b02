# JSONL to GPT-2 tokens that Megatron opens.
pipeline:
  type: chain
  transforms:
    - type: ReadJsonl
      config:
        path: {{ input | default('out/samples/stories.jsonl') | tojson }}
        columns: [text]
    - type: ByteBPEEncode
      config:
        tokenizer: openai-community/gpt2
        eos: true
    - type: WriteDataset
      config:
        path: {{ output | default('out/quickstart') | tojson }}
        format: megatron
options:
  runner: DirectRunner
