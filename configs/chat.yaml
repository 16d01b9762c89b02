# Chats to packed rows with loss masks, for TRL's SFTTrainer.
pipeline:
  type: chain
  transforms:
    - type: ReadJsonl
      config:
        path: {{ input | default('out/samples/chats.jsonl') | tojson }}
    - type: ChatEncode
      config:
        tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
    - type: WriteDataset
      config:
        path: {{ output | default('out/chat') | tojson }}
        format: trl
        split: {fractions: {val: 0.05}}
        shuffle: {seed: 7}
        pack: {length: 1024}
options:
  runner: DirectRunner
