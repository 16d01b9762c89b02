"""Lays out the package's source beside its setup.py, from a checkout or an installed wheel alike."""

import functools
import importlib.util
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import transforms
from transforms import storage
from transforms.steps import step_types
from transforms.version import installed_versions

from . import wheels

_PACKAGING_FILES = ("setup.py", "pyproject.toml", "MANIFEST.in", "README.md")


@functools.cache
def setup_file(named_wheels: tuple[str, ...]) -> str:
    """Copies the source, since Beam builds the sdist in place, and gives the copy's setup.py."""
    launcher = Path(__file__).parents[1]
    packaging = launcher / "packaging_files" if (launcher / "packaging_files").is_dir() else launcher.parent
    tree = Path(tempfile.mkdtemp(prefix="source-", dir=storage.temporary_folder()))
    left_out = shutil.ignore_patterns("*.so", "__pycache__", "packaging_files")
    for package in (launcher, Path(transforms.__file__).parent):
        shutil.copytree(package, tree / package.name, ignore=left_out)
    for name in _PACKAGING_FILES:
        shutil.copyfile(packaging / name, tree / name)
    wheels.add_installed(tree, launcher.parent)
    wheels.add_wheels(tree, named_wheels, packaging.glob("dist/tokenbeam-*manylinux*.whl"))
    # The copy has no tests to leave out, and setuptools would warn of that.
    last_rule = f"graft {wheels.FOLDER}\n" if (tree / wheels.FOLDER).exists() else ""
    (tree / "MANIFEST.in").write_text((tree / "MANIFEST.in").read_text().replace("prune tests\n", last_rule))
    project = (tree / "pyproject.toml").read_text()
    # The generated C++ comes along, so Cython is not needed, and `build` would print an error about lacking it.
    project = re.sub(r', "cython[^"]*"', "", project, count=1)
    # Workers get what the launcher has. Beam's images can read gs:// but not s3://.
    more = [f"{name}=={version}" for name, version in installed_versions(_deciding_libraries()).items()]
    more += ["boto3"] if importlib.util.find_spec("boto3") else []
    project = project.replace(
        "\ndependencies = [", "\ndependencies = [" + "".join(f'\n    "{name}",' for name in more), 1
    )
    (tree / "pyproject.toml").write_text(project)
    return str(tree / "setup.py")


def _deciding_libraries() -> list[str]:
    return sorted({name for step in step_types().values() for name in step.libraries})


@functools.cache
def sdist(named_wheels: tuple[str, ...]) -> str:
    tree = Path(setup_file(named_wheels)).parent
    command = [sys.executable, "-m", "build", "--no-isolation", "--sdist"]
    subprocess.run(command, cwd=tree, check=True, stdout=subprocess.DEVNULL)
    return str(next(tree.glob("dist/*.tar.gz")))
