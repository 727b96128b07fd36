"""`traceable`: existing NumPy and SciPy code, followed where it would drop a traced value."""

from .wrapper import traceable

__all__ = ["traceable"]
