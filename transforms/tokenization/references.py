"""The libraries that define a tokenizer's ids, set up to keep special tokens as text and to add nothing."""

import base64
import importlib.util
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from ..errors import ConfigError
from .byte_bpe import is_tekken, splitting_of
from .files import FileFormat, TokenizerFile, TokenizerFiles
from .json_file import JsonDocument
from .library import open_in_library
from .pre_tokenizers import FAMILIES, REGEXES, TIKTOKEN_CL100K, Pattern

Reference = Callable[[list[str]], list[list[int]]]


def reference_for(files: TokenizerFiles) -> tuple[str, Reference]:
    """Gives the name and version of the files' reference library, and its way of encoding."""
    libraries = {
        FileFormat.SENTENCEPIECE_MODEL: _sentencepiece,
        FileFormat.RANK_FILE: _tiktoken,
        FileFormat.TOKENIZER_JSON: _tokenizers,
        FileFormat.VOCAB_AND_MERGES: _tokenizers,
    }
    is_mistral_s = files.format is FileFormat.TOKENIZER_JSON and is_tekken(JsonDocument(files))
    try:
        return _mistral_common(files) if is_mistral_s else libraries[files.format](files)
    except ImportError as error:
        package = "mistral-common" if is_mistral_s else "tiktoken"
        raise ConfigError(f"Comparing needs the reference library: pip install {package}. ({error})") from None


def auto_tokenizer(name: str) -> tuple[str, Reference] | None:
    """Gives the same for `AutoTokenizer`, if `transformers` is installed. Raises whatever that does for a bad name."""
    if importlib.util.find_spec("transformers") is None:
        return None
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # it would warn that PyTorch is missing
    import transformers

    source, _, revision = (name, "", "") if os.path.exists(name) else name.partition("@")
    folder = os.path.dirname(os.path.abspath(source)) if os.path.isfile(source) else source
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, revision=revision or None, trust_remote_code=False)
    return f"transformers {transformers.__version__}", lambda texts: tokenizer(
        texts, add_special_tokens=False, split_special_tokens=True, return_attention_mask=False, verbose=False
    )["input_ids"]


def _sentencepiece(files: TokenizerFiles) -> tuple[str, Reference]:
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor(model_proto=files["model"].content)
    return f"sentencepiece {sentencepiece.__version__}", processor.encode


def _tiktoken(files: TokenizerFiles) -> tuple[str, Reference]:
    import tiktoken

    family = FAMILIES.get((files.pattern or "").removesuffix("_base"))
    pattern = REGEXES.get(family.pattern, TIKTOKEN_CL100K) if family else files.pattern
    lines = (line.split() for line in files["ranks"].text().splitlines() if line.strip())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    words = {token["content"]: token["id"] for token in files.label.folder_tokens() if not token["special"]}
    encoding = tiktoken.Encoding("reference", pat_str=pattern or "", mergeable_ranks=ranks, special_tokens=words)
    return f"tiktoken {tiktoken.__version__}", lambda texts: encoding.encode_batch(
        texts, num_threads=os.cpu_count() or 1, allowed_special="all"
    )


def _mistral_common(files: TokenizerFiles) -> tuple[str, Reference]:
    import mistral_common
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tekken.json").write_text(files["json"].text(), "utf-8")
        tokenizer = Tekkenizer.from_file(Path(folder, "tekken.json"))
    return f"mistral-common {mistral_common.__version__}", lambda texts: [
        tokenizer.encode(text, bos=False, eos=False) for text in texts
    ]


def _tokenizers(files: TokenizerFiles) -> tuple[str, Reference]:
    import tokenizers

    tokenizer = open_in_library(files.get("json") or _pair_as_json(files), files.label)
    return f"tokenizers {tokenizers.__version__}", lambda texts: [
        row.ids for row in tokenizer.encode_batch_fast(texts, add_special_tokens=False)
    ]


def _pair_as_json(files: TokenizerFiles) -> TokenizerFile:
    from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

    with tempfile.TemporaryDirectory() as folder:
        for role in ("vocab", "merges"):
            Path(folder, role).write_bytes(files[role].text().rstrip("\r\n").encode())
        tokenizer = Tokenizer(models.BPE.from_file(f"{folder}/vocab", f"{folder}/merges"))
    pattern, nfc, prefix_space = splitting_of(files.label)
    is_own = pattern is Pattern.GPT2
    splits = [] if is_own else [pre_tokenizers.Split(Regex(REGEXES[pattern]), "isolated")]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [*splits, pre_tokenizers.ByteLevel(prefix_space, use_regex=is_own)]
    )
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC()] if nfc else [])
    return TokenizerFile(files["vocab"].path, tokenizer.to_str().encode())
