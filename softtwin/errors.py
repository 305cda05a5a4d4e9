"""The errors that softtwin raises."""

import difflib
from collections.abc import Iterable


class SofttwinError(Exception):
    """The base of every error that softtwin raises."""


class InvalidValueError(SofttwinError, ValueError):
    """An argument, a parameter or the content of a file is not acceptable."""


class FileError(SofttwinError, OSError):
    """A file cannot be read or written, or writing it would destroy another."""


class SolverError(SofttwinError, RuntimeError):
    """A solver cannot reach its accuracy on this problem."""


class RigError(SofttwinError, RuntimeError):
    """A rig is used out of order, or returns a reading that cannot be trusted."""


class MissingExtraError(SofttwinError, ImportError):
    """A feature needs an optional dependency. If installing the extra would not help here, `gap` gives the reason."""

    def __init__(self, feature: str, extra: str, gap: str = "") -> None:
        if gap:
            super().__init__(f"{feature} cannot run here: {gap}")
        else:
            super().__init__(f'{feature} needs the [{extra}] extra: in the checkout, run pip install ".[{extra}]"')


def unknown(what: str, name: object, choices: Iterable[str]) -> InvalidValueError:
    """Return the error for a name that is not among `choices`. It lists them, and suggests the nearest."""
    choices = list(choices)
    nearest = difflib.get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InvalidValueError(f"unknown {what} {name!r}.{hint} The choices are: {', '.join(choices)}")
