"""Writing a function as an ONNX model or as an object file."""

from .writing import export

__all__ = ["export"]
