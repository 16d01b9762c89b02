"""Prints pip constraints that pin each dependency to the lowest version that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path


def lowest_versions():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    extras = [names for extra, names in project["optional-dependencies"].items() if extra not in ("dev", "test")]
    for requirement in sorted({*project["dependencies"], *(name for names in extras for name in names)}):
        if bounded := re.fullmatch(r"([\w-]+)(?:\[\w+\])?>=([\d.]+)(?:,<.*)?", requirement):
            yield f"{bounded[1]}=={bounded[2]}"
        elif not requirement.startswith("apache-"):  # Beam's extras, and Flink
            raise ValueError(f"{requirement} has no lower bound.")


if __name__ == "__main__":
    print(*lowest_versions(), sep="\n")
