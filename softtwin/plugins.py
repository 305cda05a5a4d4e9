"""Loading a user's own class by its name."""

import importlib.util
import pkgutil
import sys
from collections.abc import Callable, Iterable
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from softtwin.errors import InvalidValueError, unknown


def load_named(what: str, name: str, others: Iterable[str]) -> Callable[..., Any]:
    """Import the object named by "package.module:Class". For any other name, the error lists the built-in `others`.

    A package that is not installed is looked for in the current folder. Only if it is there does that folder join
    `sys.path`, and as the last entry, so that no file in it can stand in for an installed module.
    """
    if ":" not in name:
        raise unknown(what, name, [*others, "package.module:Class"])
    try:
        package, folder = name.partition(":")[0].partition(".")[0], str(Path.cwd())
        installed = package in sys.modules or importlib.util.find_spec(package)
        if not installed and PathFinder.find_spec(package, [folder]):
            sys.path.append(folder)
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidValueError(f"cannot load the {what} {name!r}: {error}") from None
