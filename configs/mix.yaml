# Three sources, filtered, deduplicated, mixed and shuffled into one dataset.
pipeline:
  transforms:
    - type: ReadJsonl
      name: stories
      config:
        path: {{ input | default('out/samples/stories.jsonl') | tojson }}
        columns: [text]
    - type: ReadWebDataset
      name: captions
      config:
        path: out/samples/captions-000.tar
        fields: [txt]
        rename: {txt: text}
    - type: ReadCsv
      name: letters
      config:
        path: out/samples/letters.csv
        columns: [content]
        rename: {content: text}
    - type: Flatten
      name: sources
      input: [stories, captions, letters]
    - type: chain
      input: sources
      transforms:
        - type: Decontaminate
          config: {path: out/samples/quiz.jsonl}
        - type: Encode
          config: {tokenizer: openai-community/gpt2, eos: true}
        - type: FilterLength
          config: {column: input_ids, min: 8}
        - type: WriteDataset
          config:
            path: {{ output | default('out/mix') | tojson }}
            dedup: {by: text}
            split: {fractions: {val: 0.01}}
            mix:
              weights: {stories: 0.6, letters: 0.3, captions: 0.1}
              max_repeats: 2
            shuffle: {seed: 7}
options:
  runner: DirectRunner
