# As Ray Data's Tokenizer with output_columns: the text stays, and the words are a new column.
pipeline:
  type: chain
  transforms:
    - type: ReadJsonl
      config:
        path: {{ input | default('out/samples/stories.jsonl') | tojson }}
    - type: Tokenize
      config: {columns: [text], output_columns: [words]}
    - type: WriteDataset
      config:
        path: {{ output | default('out/words_appended') | tojson }}
        format: jsonl
