"""Trees and checkpoints in safetensors files."""

from .container import FileError, Path, file_name, replace_files
from .naming import leaves_by_name, place_of
from .storing import Document, load, read_document, save, write_document
from .weights import load_weights

__all__ = [
    "Document",
    "FileError",
    "Path",
    "file_name",
    "leaves_by_name",
    "load",
    "load_weights",
    "place_of",
    "read_document",
    "replace_files",
    "save",
    "write_document",
]
