"""Writing files atomically, so that each is either complete or absent."""

import errno
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from softtwin.errors import FileError
from softtwin.files.drafts import draft_folder
from softtwin.files.inputs import FilePath, check_distinct

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
"""The system's error numbers for a full disk, a full quota and a file that is too large."""

_waiting: ContextVar[ExitStack | None] = ContextVar("waiting", default=None)
"""The finished drafts that wait for the end of the current `together` block."""


class DiskFullError(FileError):
    """A file does not fit on its disk, or within the user's quota."""


def check_free(path: FilePath, overwrite: bool) -> None:
    """Refuse an output path that is an input of the running job, a folder, or an existing file without `overwrite`."""
    check_outputs([path], overwrite)


def check_outputs(paths: Iterable[FilePath], overwrite: bool) -> None:
    """Apply `check_free` to all of a job's outputs, and refuse two that are the same file."""
    paths = list(paths)
    check_distinct(paths)
    for path in paths:
        if Path(path).is_dir():
            raise FileError(f"{path} is a folder: give a file name")
        if Path(path).exists() and not overwrite:
            raise FileError(f"{path} exists: choose another name, or replace it with --overwrite (overwrite=True)")


@contextmanager
def naming_full_disk(path: FilePath) -> Iterator[None]:
    """Turn the system's error for a full disk, which names no file, into a `DiskFullError` that names `path`."""
    try:
        yield
    except OSError as error:
        if error.errno not in DISK_FULL_ERRNOS:
            raise
        raise DiskFullError(f"cannot write {path}: {error.strerror}") from None


def close_after(error: BaseException, close: Callable[[], None]) -> None:
    """Close a file while `error` is being raised, so that a full disk cannot hide an error such as a rig's fault."""
    try:
        close()
    except FileError as failure:
        if not isinstance(error, FileError):
            logging.getLogger("softtwin").warning("%s", failure)


@contextmanager
def atomic(path: FilePath, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `path` if the block succeeds."""
    with ExitStack() as stack:
        draft = stack.enter_context(_draft(path, overwrite))
        yield draft
        if waiting := _waiting.get():
            waiting.push(stack.pop_all())


@contextmanager
def together() -> Iterator[None]:
    """Delay the renaming of every `atomic` file in this block to its end, so that a failure replaces none of them."""
    with ExitStack() as waiting:
        token = _waiting.set(waiting)
        try:
            yield
        finally:
            _waiting.reset(token)


@contextmanager
def _draft(path: FilePath, overwrite: bool) -> Iterator[Path]:
    check_free(path, overwrite)
    target = Path(path)
    with naming_full_disk(path), ExitStack() as stack:
        try:
            stack.enter_context(_parents_of(target))
            draft = stack.enter_context(draft_folder(target.parent)) / target.name
            draft.touch()
        except OSError as error:
            if error.errno in DISK_FULL_ERRNOS:
                raise
            raise FileError(f"cannot write {path}: {error.strerror}") from None
        yield draft
        check_free(path, overwrite)
        draft.replace(target)


@contextmanager
def _parents_of(target: Path) -> Iterator[None]:
    """Make the missing folders above `target`, and remove them again if the block fails and they are empty."""
    missing = [folder for folder in target.parents if not folder.exists()]
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for folder in missing:
            with suppress(OSError):
                folder.rmdir()
        raise
