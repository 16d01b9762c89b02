"""Lays out the package's source beside its setup.py, from a checkout or an installed wheel alike."""

import atexit
import functools
import importlib.util
import shutil
import tempfile
from pathlib import Path

import transforms

_PACKAGING_FILES = ("setup.py", "pyproject.toml", "MANIFEST.in", "README.md")


@functools.cache
def setup_file() -> str:
    """Beam builds the sdist in place, so it gets a copy."""
    launcher = Path(__file__).parent
    packaging = launcher / "packaging_files" if (launcher / "packaging_files").is_dir() else launcher.parent
    tree = Path(tempfile.mkdtemp(prefix="tokenbeam-source-"))
    atexit.register(shutil.rmtree, tree, ignore_errors=True)
    left_out = shutil.ignore_patterns("*.so", "__pycache__", "packaging_files")
    for package in (launcher, Path(transforms.__file__).parent):
        shutil.copytree(package, tree / package.name, ignore=left_out)
    for name in _PACKAGING_FILES:
        shutil.copyfile(packaging / name, tree / name)
    if importlib.util.find_spec("boto3"):
        # Beam's images can read gs:// but not s3://. Workers get what the launcher has.
        project = tree / "pyproject.toml"
        project.write_text(project.read_text().replace("\ndependencies = [", '\ndependencies = [\n    "boto3",', 1))
    return str(tree / "setup.py")
