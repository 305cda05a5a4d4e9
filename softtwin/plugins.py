"""Loading a user's own class by its name."""

import pkgutil
from collections.abc import Callable, Iterable
from typing import Any

from softtwin.errors import InvalidValueError, unknown


def load_named(what: str, name: str, others: Iterable[str]) -> Callable[..., Any]:
    """Import the object named by "package.module:Class". For any other name, the error lists the built-in `others`."""
    if ":" not in name:
        raise unknown(what, name, [*others, "package.module:Class"])
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidValueError(f"cannot load the {what} {name!r}: {error}") from None
