"""`tokenbeam report`: one HTML file that describes a dataset."""

import os
from pathlib import PurePosixPath

from transforms import storage
from transforms.dataset import FinishedDataset
from transforms.errors import ConfigError

from ..display.report import SIGNATURE, render
from ..display.terminal import print_result
from ..display.tokenizer import decoder_for


def report(folder: str, output: str | None, samples: int, tokenizer: str | None) -> None:
    dataset = FinishedDataset(folder)
    name = dataset.folder.rpartition("/")[2]
    path = storage.absolute(output or os.path.join(os.curdir, f"{name}-report.html"))
    _require_outside(path, dataset.folder)
    _require_replaceable(path)
    dataset.require_sound()
    decoder = decoder_for(dataset.manifest.tokenizer, tokenizer) if dataset.manifest.counts.tokens else None
    page = render(dataset, name, samples, decoder)
    target = storage.real_path(path)
    with storage.create(target, target.rpartition("/")[0]) as stream:
        stream.write(page.encode())
    print_result(path)


def _require_outside(path: str, folder: str) -> None:
    """Refuses a path in the dataset, with or without links, since a split's folder may be a link to another disk."""
    for file, root in (path, folder), (storage.real_path(path), storage.real_path(folder)):
        if PurePosixPath(file).is_relative_to(root):
            raise ConfigError(f"{path} is in the dataset, which a report never changes. Name a file with --output.")


def _require_replaceable(path: str) -> None:
    storage.require_writable(path)
    if file := storage.stat(path):
        is_free = file.size >= len(SIGNATURE) and storage.read_range(path, 0, len(SIGNATURE)) == SIGNATURE.encode()
    else:
        is_free = not os.path.lexists(path)  # a folder, a device or a broken link
    if not is_free:
        raise ConfigError(
            f"{path} exists and is not a report of tokenbeam, so it is left as it is. Name another file with --output."
        )
