import contextlib
import importlib.metadata
from collections.abc import Iterable

VERSION = "0.3.0"


def installed_versions(packages: Iterable[str]) -> dict[str, str]:
    """Gives the version of each package that is installed."""
    versions = {}
    for name in packages:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
