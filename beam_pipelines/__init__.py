"""The tokenbeam command, the same from Python, and Beam options that ship the package to a cluster.

The public names are listed in __init__.pyi. Each is imported on first use, so that `--help` never loads Beam.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
