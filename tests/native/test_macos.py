"""Every compiled module builds for macOS on Arm. Nothing here runs it there."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

pytestmark = pytest.mark.native

ROOT = Path(__file__).parents[2]
_ZIG = [ROOT / f".tools/wheels-{sys.version_info.major}{sys.version_info.minor}/bin/python", "-m", "ziglang"]
_MACH_O_FOR_ARM = bytes.fromhex("cffaedfe0c000001")


@pytest.mark.parametrize("module", sorted(ROOT.glob("transforms/**/*.pyx")), ids=lambda module: module.stem)
def test_it_compiles(module, tmp_path):
    flags = ["-target", "aarch64-macos", "-std=c++17", "-O0", "-g0", f"-I{ROOT}", f"-I{sysconfig.get_path('include')}"]
    command = [*_ZIG, "c++", *flags, "-c", module.with_suffix(".cpp"), "-o", tmp_path / "module.o"]
    built = subprocess.run(command, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr[-3000:]
    assert (tmp_path / "module.o").read_bytes().startswith(_MACH_O_FOR_ARM)
