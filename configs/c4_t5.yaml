# C4 to T5 ids: shuffled, packed into rows of 512, with a validation split by URL.
pipeline:
  type: chain
  transforms:
    - type: ReadJsonl
      config:
        path: {{ input | default('out/samples/c4-train.*.json.gz') | tojson }}
        columns: [text, url]
    - type: SpmTokenize
      config: {tokenizer: google-t5/t5-small, eos: true, strip: true}
    - type: WriteDataset
      config:
        path: {{ output | default('out/c4_t5') | tojson }}
        format: parquet
        split: {by: url, fractions: {val: 0.01}}
        shuffle: {seed: 7}
        pack: {length: 512}
