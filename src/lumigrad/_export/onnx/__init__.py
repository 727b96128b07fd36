"""ONNX models. Only `serializing` needs the `onnx` package."""

from .model import onnx_model

__all__ = ["onnx_model"]
