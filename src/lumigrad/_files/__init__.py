"""Trees and checkpoints in safetensors files."""

from .atomic import PATH_TYPES, file_name, replace_files
from .container import FileError
from .naming import leaves_by_name, memory_key
from .storing import Document, load, read_document, save, write_document
from .weights import load_weights

__all__ = [
    "PATH_TYPES",
    "Document",
    "FileError",
    "file_name",
    "leaves_by_name",
    "load",
    "load_weights",
    "memory_key",
    "read_document",
    "replace_files",
    "save",
    "write_document",
]
