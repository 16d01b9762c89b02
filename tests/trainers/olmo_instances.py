"""Prints the chats that OLMo-core finds with the given overrides. It runs in the environment with PyTorch."""

import json
import sys

from chats import CHATS, MODEL, prepared_by_hand
from olmo_core.data import NumpyPackedFSLDatasetConfig, TokenizerConfig
from transformers import AutoTokenizer


def main():
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    special = TokenizerConfig(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, pad_token_id=0)
    config = NumpyPackedFSLDatasetConfig(
        tokenizer=special, sequence_length=128, generate_doc_lengths=True, work_dir="."
    )
    dataset = config.merge(sys.argv[1:], prefix="dataset").build()
    dataset.prepare()
    found = []
    for instance in (dataset[number] for number in range(len(dataset))):
        ids, lengths = instance["input_ids"], instance["doc_lens"].tolist()
        labels = ids.masked_fill(~instance["label_mask"], -100)
        documents = zip(ids.split(lengths), labels.split(lengths), strict=True)
        found += [(ids.tolist(), labels.tolist()) for ids, labels in documents if ids.any()]  # the rest is padding
    print(json.dumps({"by_hand": sorted(prepared_by_hand(it, tokenizer) for it in CHATS), "trainer": sorted(found)}))


if __name__ == "__main__":
    main()
