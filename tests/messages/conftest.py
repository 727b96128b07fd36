import pytest


@pytest.fixture(autouse=True)
def tracebacks_as_users_get_them(monkeypatch):
    monkeypatch.delenv("LUMIGRAD_TRACEBACK", raising=False)
