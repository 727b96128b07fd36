from tests.complex_numbers.conftest import backend  # noqa: F401
