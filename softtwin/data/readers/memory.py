"""Refusing a file that does not fit in memory."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from softtwin.errors import InvalidValueError
from softtwin.files import FilePath


def check_memory(decoded: int) -> None:
    """Raise MemoryError unless there is room for two more copies of the `decoded` bytes that a reader holds.

    Without this check, the system may end the process instead of refusing the memory.
    """
    if 2 * decoded > psutil.virtual_memory().available:
        raise MemoryError


@contextmanager
def naming_full_memory(path: FilePath) -> Iterator[None]:
    """Turn a lack of memory into an error that names the file being read."""
    try:
        yield
    except MemoryError:
        raise InvalidValueError(f"{path} does not fit in this computer's memory: split it into shorter logs") from None
