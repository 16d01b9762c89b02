# For Beam's own YAML launcher. `tokenbeam providers` prints where this file is.
- type: python
  transforms:
    ReadWebDataset: transforms.ReadWebDataset
    ReadJsonl: transforms.ReadJsonl
    ReadCsv: transforms.ReadCsv
    ReadParquet: transforms.ReadParquet
    ReadArrow: transforms.ReadArrow
    ReadText: transforms.ReadText
    ReadWarc: transforms.ReadWarc
    ReadDataset: transforms.ReadDataset
    Where: transforms.Where
    Compute: transforms.Compute
    Sample: transforms.Sample
    FilterQuality: transforms.FilterQuality
    FilterLanguage: transforms.FilterLanguage
    Classify: transforms.Classify
    Redact: transforms.Redact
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
