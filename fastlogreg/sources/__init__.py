"""Where the rows live, behind the few verbs of `Source`."""

from fastlogreg.sources.base import Rows, Source
from fastlogreg.sources.convert import as_matrix
from fastlogreg.sources.memory import MemorySource

__all__ = ["MemorySource", "Rows", "Source", "as_matrix"]
