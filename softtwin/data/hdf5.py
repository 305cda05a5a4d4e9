"""Writing HDF5 files in a way that survives a full disk.

After one failed write, the HDF5 library can no longer close its file, and it crashes the process at exit. It therefore
writes through a file object that never fails, and the failure is raised once the library has returned.
"""

import io
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from softtwin.files import FilePath, atomic, naming_full_disk

Edit = Callable[[Callable[[h5py.File], object]], None]
"""A function that calls its argument with the open HDF5 file."""


@contextmanager
def write_hdf5(path: FilePath, overwrite: bool = False, sync: bool = False, **options: Any) -> Iterator[Edit]:
    """Write an HDF5 file atomically, through the `Edit` that this yields. `options` are those of `h5py.File`.

    With `sync`, the file is flushed to disk before it is renamed to `path`.
    """
    # HDF5 runs on a thread of its own, because a Ctrl-C raised inside the file object would count as a failed write.
    with (
        atomic(path, overwrite) as draft,
        _DeferredErrorFile(draft) as disk,
        ThreadPoolExecutor(1, "hdf5") as thread,
    ):
        opened = thread.submit(h5py.File, disk, "w", **options)

        def edit(change: Callable[[h5py.File], object]) -> None:
            thread.submit(change, opened.result()).result()
            if disk.failure:
                with naming_full_disk(path):
                    raise disk.failure

        try:
            yield edit
        finally:
            closed = thread.submit(lambda: opened.result().close())
        closed.result()
        if disk.failure:
            raise disk.failure
        if sync:
            os.fsync(disk.fileno())


class _DeferredErrorFile(io.FileIO):
    """A file that stores its first write error instead of raising it, and buffers all later writes in memory."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")
        self.failure: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def write(self, data: Any) -> int:
        remaining = whole = memoryview(data).cast("B")
        try:
            while remaining and not self.failure:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self.failure = error.with_traceback(None)  # The traceback would keep a view of HDF5's memory alive.
        if remaining:
            self._unwritten.append((self.tell(), bytes(remaining)))
            self.seek(len(remaining), os.SEEK_CUR)
        return len(whole)

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self.tell()
        count = super().readinto(view) or 0
        view[count:] = bytes(len(view) - count)
        for offset, data in self._unwritten:
            first, last = max(start, offset), min(start + len(view), offset + len(data))
            if first < last:
                view[first - start : last - start] = data[first - offset : last - offset]
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0
