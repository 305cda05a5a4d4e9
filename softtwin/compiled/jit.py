"""The decorators that compile a function. Compiled functions may neither allocate nor raise.

With NUMBA_DISABLE_JIT=1 nothing is compiled: a block holds one robot, and its lanes are NumPy scalars.
"""

import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba.extending import overload, register_jitable

from softtwin.compiled.cache_key import cache_key, compiled_packages
from softtwin.compiled.extension import INTERPRETED, HelperCompiler, Kernel, KernelCompiler, on_compile

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_HELPER = {**_OPTIONS, "pipeline_class": HelperCompiler}


def kernel(function: Function) -> Function:
    """Compile an entry point from Python. It releases the GIL, and is cached on disk if its source is a file."""
    if INTERPRETED:
        return np.errstate(all="ignore")(function)  # Compiled code overflows and divides by zero silently.
    file = Path(_tracked(function).__code__.co_filename).absolute()
    if cached := file.is_file():
        function.__qualname__ += "_" + cache_key(file)  # Numba names the cache's files after the function.
    options = {"nopython": True, "nogil": True, "boundscheck": None, **_OPTIONS}
    compiled = Kernel(function, targetoptions=options, pipeline_class=KernelCompiler)
    if cached:
        compiled.enable_caching()
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """Compile a helper that is merged into each kernel that calls it."""
    return cast(Function, register_jitable(forceinline=True, **_HELPER)(_tracked(function)))


def expanded(function: Function) -> Function:
    """Copy a helper into its callers before they are compiled. Only such a helper can return a record.

    Numba then drops the caller's own writes to a record's arrays as dead code, so leave those to `inlined` helpers.
    """
    return cast(Function, register_jitable(inline="always", **_HELPER)(_tracked(function)))


def subroutine(function: Function) -> Function:
    """Compile a helper that is too large to merge into each of its callers."""
    return cast(Function, register_jitable(forceinline=False, **_HELPER)(_tracked(function)))


def by_field(field: str, present: Callable[..., Any], absent: Function) -> Function:
    """Combine two helpers into one. It is `present` if its first argument, a record, has this field, else `absent`.

    The choice is made while compiling, so it costs nothing, and the other helper is not compiled.
    """

    def either(record: Any, *arguments: Any) -> Any:
        return (present if hasattr(record, field) else absent)(record, *arguments)

    def choose(record: Any, *arguments: Any) -> Any:
        return present if field in record.fields else absent

    overload(either, jit_options={"forceinline": True, **_HELPER}, strict=False)(choose)
    return cast(Function, either)


def on_arrays(helper: Callable[..., Any]) -> Callable[..., Any]:
    """Return a helper for Python to call, with arrays in place of lanes and any object in place of a record."""
    return helper


def compiled_as(intrinsic: Any) -> Callable[[Function], Function]:
    """Replace a function by an intrinsic. The function gives the signature, and runs when nothing is compiled."""
    return lambda function: function if INTERPRETED else intrinsic


def _tracked(function: Function) -> Function:
    """Add the function's package to those whose sources count in a cache key."""
    compiled_packages.add(str(function.__module__).partition(".")[0])
    return function


@functools.cache
def _announce() -> None:
    logging.getLogger("softtwin").info("Compiling the physics. This takes some seconds, once; it is then cached.")


on_compile(lambda module: _announce() if module.startswith("softtwin.") else None)
