# As Ray Data's Tokenizer(columns=["text"]): split at spaces, in place.
pipeline:
  type: chain
  transforms:
    - type: ReadJsonl
      config:
        path: {{ input | default('out/samples/stories.jsonl') | tojson }}
    - type: Tokenize
      config: {columns: [text]}
    - type: WriteDataset
      config:
        path: {{ output | default('out/words_in_place') | tojson }}
        format: jsonl
