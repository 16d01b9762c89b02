# A raw crawl to tokens: English pages that pass FineWeb's rules, without addresses or near-duplicates.
# It needs the extra "web".
pipeline:
  type: chain
  transforms:
    - type: ReadWarc
      config:
        path: {{ input | default('out/samples/crawl.warc.gz') | tojson }}
        columns: [text, url]
    - type: Where
      config: {condition: "url NOT LIKE '%/tag/%'"}
    - type: FilterLanguage
      config: {languages: [en]}
    - type: FilterQuality
      config: {rules: fineweb}
    - type: Redact
      config: {kinds: [email, ip]}
    - type: ByteBPEEncode
      config: {tokenizer: openai-community/gpt2, eos: true}
    - type: WriteDataset
      config:
        path: {{ output | default('out/crawl') | tojson }}
        format: parquet
        dedup: {by: text, similarity: 0.8}
        split: {fractions: {val: 0.05}}
        shuffle: {seed: 7}
