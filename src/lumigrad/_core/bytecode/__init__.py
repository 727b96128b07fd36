"""All that the library reads from Python's bytecode, which changes with each Python version."""

from .mentions import loads_in, mentions_in, stored_at_once
from .names import (
    ANY_KEY,
    COLLECTING_METHODS,
    STORED,
    UPDATED,
    WHOLE,
    Use,
    Vocabulary,
    names_in,
    reads,
    reads_whole,
    uses_by_key,
    vocabulary_of,
)
from .results import returns_result, text_use

__all__ = [
    "ANY_KEY",
    "COLLECTING_METHODS",
    "STORED",
    "UPDATED",
    "WHOLE",
    "Use",
    "Vocabulary",
    "loads_in",
    "mentions_in",
    "names_in",
    "reads",
    "reads_whole",
    "returns_result",
    "stored_at_once",
    "text_use",
    "uses_by_key",
    "vocabulary_of",
]
