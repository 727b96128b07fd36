"""How recording says no."""


class Unrecordable(BaseException):
    """A replay could not stand in for this function. It passes through the user's code, whose
    `except Exception` must not swallow it."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix


class Fallback(Exception):
    """The caller has to run eagerly, and the user has been warned. `done` runs were completed."""

    done = 0
