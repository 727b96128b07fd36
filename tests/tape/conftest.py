import pytest

from lumigrad._tape import store


@pytest.fixture(autouse=True)
def no_recordings_from_other_tests(monkeypatch):
    monkeypatch.setattr(store, "shared", store.Store(32))
