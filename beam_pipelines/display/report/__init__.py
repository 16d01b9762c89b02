"""A dataset as one HTML page that loads nothing. docs/report.md says how each figure is computed."""

from .page import SIGNATURE, render

__all__ = ["SIGNATURE", "render"]
