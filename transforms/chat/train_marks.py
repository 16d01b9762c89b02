"""Reads the ways in which data sets say that a message, or a part of one, is not to be trained."""

import functools
import itertools
import re
from typing import Any

from ..errors import quoted
from .fields import folded
from .messages import NOT_TRAINED, BadChat, Message, Training, ignoring, malformed, parsed, text_of

#: By each key as `folded` gives it, the value that means "not trained".
_OFF = dict.fromkeys(("weight", "lossweight", "lossscale", "loss", "train", "training"), 0) | {"masked": 1}
DETAILS = "train_detail"
#: The key under which a message that is being read has its Training, if not all of it is trained.
TRAINING = "training"
_ABOUT_TRAINING = re.compile(r"(?<![a-z])(un|no[nt]?)?(loss|weight|mask|train)")


@functools.lru_cache(maxsize=4096)
def _speaks_of_training(key: str) -> bool:
    return bool(_ABOUT_TRAINING.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", key).lower()))


def take_mark(what: str, stored: dict[str, Any]) -> bool:
    """Removes the keys that speak of training from a message or a part, and gives whether it is trained."""
    is_trained = stored.get("label") is not False
    for key in list(filter(_speaks_of_training, stored)):
        if (value := stored.pop(key)) is None:
            continue
        advice = ignoring(key, "To train the message whatever it says")
        if folded(key) not in _OFF:
            reason = f"{what} has {quoted(key)}, and it is not clear what that says about training"
            raise BadChat("unclear mark", reason, advice)
        if value not in (0, 1):
            raise BadChat("unclear mark", f"the {key} of {what} is not 0 or 1, and a mask has no other values", advice)
        is_trained &= value != _OFF[folded(key)]
    return is_trained


def training_of(what: str, message: Message, is_trained: bool, details: Any, parts: Training | None) -> Training | None:
    """Joins what an answer, its `train_detail` and its parts say. None if all of it is trained."""
    if not is_trained:
        return NOT_TRAINED
    if not details and not parts:
        return None
    (switches, reasoning, calls), text = parts or Training(), text_of(message)
    trained = _marked_by(f"{DETAILS} of {what}", details, len(text)) if details else bytearray([1]) * len(text)
    for (start, is_on), (end, _) in itertools.pairwise([*switches, (len(text), True)]):
        if not is_on:
            trained[start:end] = bytes(end - start)
    present = {*trained}
    present |= {reasoning} if message.get("reasoning_content") else set()
    present |= {calls} if "tool_calls" in message else set()
    if all(present):
        return None
    if not any(present):
        return NOT_TRAINED
    switches = tuple((run.start(), run[0][0] == 1) for run in re.finditer(b"\0+|\1+", trained))
    return Training(switches, reasoning, calls)


def _marked_by(what: str, details: Any, length: int) -> bytearray:
    """Gives a 1 for each character that is trained. As in Axolotl, a stretch includes its `end_offset`."""
    stretches, trained = [], bytearray(length)
    for stored in parsed(what, details, list):
        detail: Any = dict(parsed(f"an item of {what}", stored, dict))
        start, end = (detail.get(key) for key in ("begin_offset", "end_offset"))
        are_whole = all(type(offset) in (int, float) and offset % 1 == 0 for offset in (start, end))
        if not (are_whole and 0 <= start <= end <= length and detail.get("train") is not None):
            raise malformed(f"each item of {what} needs train, and a begin_offset and an end_offset from 0 to {length}")
        stretches.append((take_mark(f"an item of {what}", detail), int(start), min(int(end) + 1, length)))
    for is_trained, start, end in sorted(stretches, reverse=True):  # where two overlap, the text is not trained
        trained[start:end] = bytes([is_trained]) * (end - start)
    return trained
