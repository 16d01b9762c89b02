# Captions from a WebDataset: cast the k:v tags, keep the good samples, tokenize. The images are skipped unread.
pipeline:
  type: chain
  transforms:
    - type: ReadWebDataset
      config:
        path: {{ input | default('out/samples/captions-*.tar') | tojson }}
        fields: [txt, json/tags]
    - type: SafeCastKV
      config:
        types: {json/tags: "map<string,float32>"}
        item_separator: ","
        on_error: reject
    - type: MapBatches
      config: {fn: "example_functions:good_quality", version: 1}
    - type: ByteBPEEncode
      config: {tokenizer: openai-community/gpt2, column: txt, eos: true}
    - type: WriteDataset
      config:
        path: {{ output | default('out/captions') | tojson }}
        format: [megatron, parquet]
