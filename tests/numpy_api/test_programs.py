import pytest

from tests.numpy_api.programs import check


@pytest.mark.parametrize("seed", range(16))
def test_random_programs_agree_when_compiled(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(16, 160))
def test_random_programs_agree_eagerly(seed):
    check(seed, backend=lambda function: function)
