# As Ray Data's Tokenizer with a tokenization_fn.
pipeline:
  type: chain
  transforms:
    - type: ReadJsonl
      config:
        path: {{ input | default('out/samples/stories.jsonl') | tojson }}
    - type: Tokenize
      config: {columns: [text], tokenization_fn: "example_functions:words", version: 1}
    - type: WriteDataset
      config:
        path: {{ output | default('out/words_custom') | tojson }}
        format: jsonl
