"""Finds compiled modules that workers could use as they are. Only a worker knows which fit it, so setup.py chooses."""

import importlib.metadata
import shutil
import zipfile
from collections.abc import Iterable
from pathlib import Path

from transforms.errors import ConfigError

_SOURCE_ENDINGS = (".pyx", ".pxd", ".h")
FOLDER = "compiled"  # beside setup.py, with a folder for each wheel that is named by its tags


def is_ours(package: str) -> bool:
    return Path(package).match("tokenbeam-*.whl")


def add_installed(tree: Path, packages: Path) -> None:
    """Adds the modules of the tokenbeam in `packages`, unless they were compiled for this machine alone."""
    for installed in importlib.metadata.distributions(name="tokenbeam", path=[str(packages)]):
        lines = (installed.read_text("WHEEL") or "").splitlines()
        tag = next((line.removeprefix("Tag: ") for line in lines if line.startswith("Tag: ")), "")
        if "manylinux" not in tag:
            continue
        for file in installed.files or ():
            if file.suffix == ".so":
                (target := tree / FOLDER / tag / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(packages / file, target)


def add_wheels(tree: Path, named: Iterable[str], found: Iterable[Path]) -> None:
    """Adds the modules of each wheel that was built from the tree's source. A named one must have been."""
    for wheel in found:
        _add(tree, wheel)
    for path in named:
        if "manylinux" not in Path(path).name:
            raise ConfigError(f"{path} is no manylinux wheel, so it may not load on the workers. Use make wheels.")
        if not _add(tree, Path(path)):
            raise ConfigError(f"{path} was built from other source than this tokenbeam's. Run make wheels again.")


def _add(tree: Path, wheel: Path) -> bool:
    ours = {
        file.relative_to(tree).as_posix(): file.read_bytes()
        for file in tree.glob("transforms/**/*")
        if file.name.endswith(_SOURCE_ENDINGS)
    }
    try:
        with zipfile.ZipFile(wheel) as archive:
            if ours != {name: archive.read(name) for name in archive.namelist() if name.endswith(_SOURCE_ENDINGS)}:
                return False
            for name in archive.namelist():
                if name.endswith(".so"):
                    archive.extract(name, tree / FOLDER / "-".join(wheel.stem.split("-")[-3:]))
    except (OSError, zipfile.BadZipFile) as error:
        raise ConfigError(f"{wheel} cannot be read as a wheel: {error}") from None
    return True
