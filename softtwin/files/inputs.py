"""Keeping a job from writing over the files that it reads.

`protects_inputs` records a job's inputs while it runs. Every writer calls `check_free`, which refuses those paths.
"""

import functools
import importlib.util
import inspect
import os
import re
import stat
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from softtwin.errors import FileError

FilePath = str | os.PathLike[str]
"""The path of a file, as text or as a path object."""

OUTPUTS = ("out", "view", "overlay", "picture")
"""The names of the arguments that say where to write. Any other argument that names a file is an input."""

MAX_TOML_BYTES = 1 << 20
_PLUGIN = re.compile(r"([\w.]+):[^\W\d][\w.]*")

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_inputs: ContextVar[dict[object, FilePath]] = ContextVar("inputs")


def protects_inputs(job: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Make a function refuse to write over any file that its arguments name, except those in `OUTPUTS`.

    That includes the files that a TOML input names in turn, and the source of a "package.module:Class".
    The outputs among the arguments are checked before the function starts.
    """
    signature = inspect.signature(job)

    @functools.wraps(job)
    def protected(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        arguments = dict(zip(signature.parameters, args, strict=False)) | kwargs
        outputs = list(_paths_in([arguments.pop(name, None) for name in OUTPUTS]))
        token = _inputs.set(dict(_inputs.get({})))
        try:
            for path in _paths_in(arguments):
                in_engine = os.fspath(path).partition(":")[2]  # As in the rig "mujoco:twin.toml".
                protect([path, in_engine, *_named_in(Path(path)), *_source_of(os.fspath(path))])
            check_distinct(outputs)
            return job(*args, **kwargs)
        finally:
            _inputs.reset(token)

    return protected


def protect(paths: Iterable[FilePath]) -> None:
    """Protect further inputs of the running job that its arguments do not name, such as the photos in a folder."""
    inputs = _inputs.get()
    for path in paths:
        if identity := _identity(path):
            inputs.setdefault(identity, path)


def check_distinct(outputs: Iterable[FilePath]) -> None:
    """Refuse an output that is an input of the running job, or the same file as another of these outputs."""
    inputs, seen = _inputs.get({}), dict[object, FilePath]()
    for path in outputs:
        identity = _identity(path) or os.path.realpath(path).casefold()  # Windows and macOS ignore case.
        if identity in inputs:
            alias = "" if Path(inputs[identity]) == Path(path) else f" (as {inputs[identity]})"
            raise FileError(f"{path} is an input{alias}, and writing it would destroy it: give the output another name")
        if identity in seen:
            raise FileError(f"two outputs, {seen[identity]} and {path}, are the same file: give one another name")
        seen[identity] = path


def _identity(path: FilePath) -> object:
    """Return a value that all names of one file share, or None if there is no such file."""
    with suppress(OSError, ValueError):
        real = os.path.realpath(path)  # This also resolves "new/..", where the folder "new" does not exist yet.
        status = Path(real).stat()
        if stat.S_ISREG(status.st_mode):
            return (status.st_dev, status.st_ino or real)  # Some network drives have no inode numbers.
    return None


def _paths_in(value: Any) -> Iterator[FilePath]:
    """Yield every string and path in nested lists and mappings."""
    if isinstance(value, str | os.PathLike):
        yield value
    elif isinstance(value, list | tuple | Mapping):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _paths_in(each)


def _named_in(path: Path) -> list[Path]:
    """Return each string in a TOML file as a path relative to its folder. A rig's file names its twin in this way."""
    with suppress(OSError, ValueError):  # The file's own reader reports what is wrong with it.
        if path.suffix.lower() == ".toml" and path.stat().st_size <= MAX_TOML_BYTES:
            folder = path.resolve().parent
            return [folder / text for text in _paths_in(tomllib.loads(path.read_text(encoding="utf-8-sig")))]
    return []


def _source_of(text: str) -> list[str]:
    """Return the file of the module in "package.module:Class"."""
    with suppress(ImportError, ValueError):
        if (name := _PLUGIN.fullmatch(text)) and (module := importlib.util.find_spec(name[1])) and module.origin:
            return [module.origin]
    return []
