"""Builds the compiled modules. Beam runs this file on every worker, without build isolation."""

import shutil
from pathlib import Path

from packaging.tags import parse_tag, sys_tags
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

# No -march: vector code is chosen at run time. No fused multiply-add: SentencePiece's sums must round as its own do.
FLAGS = ["-std=c++17", "-O3", "-g0", "-ffp-contract=off"]
PACKAGING_FILES = ["setup.py", "pyproject.toml", "MANIFEST.in", "README.md"]


def extensions() -> list[Extension]:
    """Generates the C++ if Cython is here. A worker without it compiles the C++ that the sdist carries."""
    headers = [str(path) for path in Path("transforms").rglob("*.h")]
    modules = [
        Extension(
            ".".join(source.with_suffix("").parts),
            [str(source)],
            depends=headers,
            include_dirs=["."],
            extra_compile_args=FLAGS,
            language="c++",
        )
        for source in sorted(Path("transforms").rglob("*.pyx"))
    ]
    try:
        from Cython.Build import cythonize
    except ImportError:
        for module in modules:
            module.sources = [str(Path(source).with_suffix(".cpp")) for source in module.sources]
        return modules
    return list(cythonize(modules, language_level=3, compiler_directives={"show_performance_hints": False}))


class BuildUnlessCompiled(build_ext):
    """The sdist that a job ships may carry the modules of some wheels. A worker that one fits needs no compiler."""

    def build_extension(self, extension: Extension) -> None:
        fitting = [folder for folder in Path("compiled").glob("*") if not parse_tag(folder.name).isdisjoint(sys_tags())]
        if fitting:
            (target := Path(self.get_ext_fullpath(extension.name))).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(fitting[0] / self.get_ext_filename(extension.name), target)
        else:
            super().build_extension(extension)


class BuildWithPackagingFiles(build_py):
    """An installed tokenbeam has no checkout beside it, and must still be able to ship itself to a cluster."""

    def run(self) -> None:
        super().run()
        folder = Path(self.build_lib, "beam_pipelines", "packaging_files")
        folder.mkdir(parents=True, exist_ok=True)
        for name in PACKAGING_FILES:
            shutil.copyfile(name, folder / name)


setup(
    ext_modules=extensions(),
    cmdclass={"build_ext": BuildUnlessCompiled, "build_py": BuildWithPackagingFiles},
    options={"build_ext": {"parallel": 4}},
)
