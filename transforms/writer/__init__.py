"""The steps of writing a dataset, without Beam."""

from . import resume, status
from .launch import Launch
from .ownership import remove_own_staging

__all__ = ["Launch", "remove_own_staging", "resume", "status"]
