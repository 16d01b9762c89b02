"""Has SFTTrainer take one step on all rows, set up by the Python on stdin. It runs in the environment with PyTorch."""

import functools
import json
import sys
import types

import datasets
import torch
import trl
from chats import CHATS, MODEL, prepared_by_hand
from transformers import AutoModelForCausalLM, AutoTokenizer


def by_hand(model, tokenizer):
    """Each chat goes through the model alone."""
    chats = [[torch.tensor(it) for it in prepared_by_hand(messages, tokenizer)] for messages in CHATS]
    trained = sum(int((labels[1:] != -100).sum()) for _, labels in chats)
    total = 0.0
    for ids, labels in chats:
        loss = torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], labels[1:], reduction="sum") / trained
        loss.backward()
        total += loss.item()
    norm = torch.nn.utils.get_total_norm([it.grad for it in model.parameters()]).item()
    model.zero_grad()
    return {"loss": total, "grad_norm": norm, "num_tokens": sum(len(ids) for ids, _ in chats)}


def main():
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32"),
        AutoTokenizer.from_pretrained(sys.argv[1] if sys.argv[1:] else MODEL),
    )
    expected = by_hand(model, tokenizer)
    one_step = {"max_steps": 1, "per_device_train_batch_size": len(CHATS), "logging_steps": 1, "save_strategy": "no"}
    config = functools.partial(trl.SFTConfig, use_cpu=True, bf16=False, report_to="none", **one_step)
    printed = {"datasets": datasets, "trl": types.SimpleNamespace(SFTConfig=config)}
    exec(sys.stdin.read(), printed)
    rows, before = printed["dataset"]["train"], model.model.norm.weight.clone()
    trainer = trl.SFTTrainer(model, printed["config"], train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    found = {name: trainer.state.log_history[0][name] for name in expected}
    has_learned = not torch.equal(before, model.model.norm.weight)
    result = {"by_hand": expected, "trainer": found, "rows": len(rows), "has_learned": has_learned}
    print(json.dumps(result | {"eos": trainer.processing_class.eos_token}))


if __name__ == "__main__":
    main()
