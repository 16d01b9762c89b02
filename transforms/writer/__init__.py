"""Writes a dataset, without Beam: stage, plan, assemble, commit. These names are for the launcher."""

from . import resume, status
from .cleanup import cleaning_up
from .launch import Launch
from .locks import locking
from .ownership import remove_own_staging
