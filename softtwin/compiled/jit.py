"""The ways in which a function is compiled. None of them may allocate or raise."""

import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

from softtwin.compiled.cache_key import cache_key, compiled_packages

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile an entry point from Python. It releases the GIL, and is cached on disk if its source is a file."""
    file = Path(_noted(function).__code__.co_filename).absolute()
    if cached := file.is_file():
        function.__qualname__ += "_" + cache_key(file)  # Numba names the cache's files after the function.
    return cast(Function, numba.njit(cache=cached, nogil=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A helper that is merged into its callers. Called from Python, it runs on NumPy arrays."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(_noted(function)))


def expanded(function: Function) -> Function:
    """A helper that is copied into its callers before they are compiled. Only such a helper can return a record.

    Numba then drops the caller's own writes to a record's arrays as dead code, so leave those to `inlined` helpers.
    """
    return cast(Function, register_jitable(inline="always", **_OPTIONS)(_noted(function)))


def subroutine(function: Function) -> Function:
    """A helper too large to merge into each of its callers."""
    return cast(Function, register_jitable(**_OPTIONS)(_noted(function)))


def _noted(function: Function) -> Function:
    compiled_packages.add(function.__module__.partition(".")[0])
    return function


@functools.cache
def _announce() -> None:
    logging.getLogger("softtwin").info("Compiling the physics. This takes some seconds, once; it is then cached.")


class _Announcer(event.Listener):
    """Says why the first start is slow."""

    def on_start(self, started: Any) -> None:
        dispatcher = started.data["dispatcher"]
        if dispatcher.py_func.__module__.startswith("softtwin.") and dispatcher.targetoptions.get("nogil"):
            _announce()

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
