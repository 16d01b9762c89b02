# A feature table whose cells are delimited by \x1d, cast to real types. Rows with a bad cell go to rejects/.
pipeline:
  type: chain
  transforms:
    - type: ReadParquet
      config:
        path: {{ input | default('out/samples/clicks.parquet') | tojson }}
    - type: SafeCastKV
      config:
        types:
          label: int8
          item_weights: "map<int64,float32>"
          history: "list<int64>"
          profile: "struct<age:int16,new:bool>"
        on_error: reject
    - type: WriteDataset
      config:
        path: {{ output | default('out/recommender') | tojson }}
        format: parquet
        max_reject_rate: 0.01
