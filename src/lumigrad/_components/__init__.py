"""One flat vector with names."""

from .array import ComponentArray
from .axes import Axes, Span

__all__ = ["Axes", "ComponentArray", "Span"]
