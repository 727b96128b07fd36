"""Trees and checkpoints in safetensors files."""

from .container import FileError, Path, file_name
from .storing import Document, load, read_document, save, write_document
from .weights import load_weights

__all__ = [
    "Document",
    "FileError",
    "Path",
    "file_name",
    "load",
    "load_weights",
    "read_document",
    "save",
    "write_document",
]
