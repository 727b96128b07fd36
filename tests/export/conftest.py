import pytest

from tests.export.helpers import needs_compiler


@pytest.fixture(params=["model.onnx", pytest.param("model.o", marks=needs_compiler)])
def path(request, tmp_path):
    """A file's name in each format."""
    return tmp_path / request.param
