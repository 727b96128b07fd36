import warnings

import pytest

import lumigrad as lg
from lumigrad._tape import replayer


@pytest.fixture(autouse=True)
def no_unexpected_fallback(monkeypatch):
    """An eager run gives the right answer too, so a test would not notice one by itself."""
    monkeypatch.setattr(replayer, "_shared", replayer.Cache(replayer.MOST_SHARED))
    with warnings.catch_warnings():
        warnings.simplefilter("error", lg.FallbackWarning)
        yield
