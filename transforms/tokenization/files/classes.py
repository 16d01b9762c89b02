"""What the tokenizer classes of `transformers` fix in code, so that no file of a model says it.

A class goes by its stem here: "GPT2" for GPT2Tokenizer and GPT2TokenizerFast.
"""

from typing import Any

from ...errors import Advice

# To convert a .model, transformers may need a newer protobuf than Beam allows.
SAVE_AS_JSON = Advice(
    "In an environment without Beam, load it with transformers and call save_pretrained, which writes a tokenizer.json"
)

LIKE_ROBERTA = ("Roberta", "Bart", "Longformer", "LED", "Mvp", "Luke")
LIKE_BERT = ("Bert", "DistilBert", "Electra", "MobileBert", "SqueezeBert", "ConvBert")

_MODEL_TYPES = {
    "GPT2": "gpt2 gpt_neo gptj opt phi",
    "GPTNeoX": "gpt_neox",
    "Qwen2": "qwen2 qwen2_moe qwen2_vl qwen2_5_vl qwen3 qwen3_moe qwen3_next qwen3_vl",
}
_NAMED_AS_THEIR_TYPE = (*LIKE_ROBERTA, *LIKE_BERT, "CodeGen", "Whisper", "Deberta")
_BY_MODEL_TYPE = {it: stem for stem, types in _MODEL_TYPES.items() for it in types.split()} | {
    stem.lower(): stem for stem in _NAMED_AS_THEIR_TYPE
}

_END_OF_TEXT = {"eos_token": "<|endoftext|>"}
_BRACKETED = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}
_ANGLED = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
_ROBERTA = _ANGLED | {"pad_token": "<pad>", "mask_token": {"content": "<mask>", "lstrip": True}}
#: The special tokens that a class has where its config names none.
DEFAULT_TOKENS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("GPT2", "GPTNeoX", "CodeGen", "Whisper", "Qwen2"), _END_OF_TEXT),
    **dict.fromkeys(LIKE_ROBERTA, _ROBERTA),
    **dict.fromkeys(LIKE_BERT, _BRACKETED),
    "Deberta": _BRACKETED | {"bos_token": "[CLS]", "eos_token": "[SEP]"},
    "Llama": _ANGLED,
}


def stem_of(class_name: str) -> str:
    return class_name.removesuffix("Fast").removesuffix("Tokenizer")


def class_for(model_type: str) -> str:
    """A type that is not known stands for its class."""
    return f"{_BY_MODEL_TYPE[model_type]}Tokenizer" if model_type in _BY_MODEL_TYPE else model_type
