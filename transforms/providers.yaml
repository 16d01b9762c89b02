# For Beam's own YAML launcher. `tokenbeam providers` prints where this file is.
- type: python
  transforms:
    ReadWebDataset: transforms.ReadWebDataset
    ReadJsonl: transforms.ReadJsonl
    ReadCsv: transforms.ReadCsv
    ReadParquet: transforms.ReadParquet
    ReadArrow: transforms.ReadArrow
    ReadText: transforms.ReadText
    ReadDataset: transforms.ReadDataset
    FilterLength: transforms.FilterLength
    SafeCastKV: transforms.SafeCastKV
    Tokenize: transforms.Tokenize
    Encode: transforms.Encode
    ByteBPEEncode: transforms.ByteBPEEncode
    SpmTokenize: transforms.SpmTokenize
    ChatEncode: transforms.ChatEncode
    MapBatches: transforms.MapBatches
    Decontaminate: transforms.Decontaminate
    FromRows: transforms.FromRows
    ToRows: transforms.ToRows
    Rejects: transforms.Rejects
    WriteDataset: transforms.WriteDataset
  config: {}
