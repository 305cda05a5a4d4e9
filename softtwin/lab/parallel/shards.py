"""One job over many shards, here or on workers, with the same results in the same order.

A job is a dataclass that turns a shard into named arrays, and depends on nothing but the two. Each finished
shard is an HDF5 file named after their `repr`, so the same call finds it again after an interruption.
"""

import hashlib
import logging
import math
import pickle
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import cloudpickle
import h5py
import loky
import numba

import softtwin
from softtwin import checks
from softtwin.data.recording import Arrays
from softtwin.errors import FileError, InvalidValueError
from softtwin.files import DiskFullError, FilePath, naming_full_disk, remove_abandoned_drafts, scratch_folder
from softtwin.lab.parallel.workers import Job, on_cluster, on_cores, store

Workers = int | str | None
"""A number of processes, this one included, or a Ray cluster's address. None takes every core if that saves time."""

MAX_WORKERS = 1024

_START_SECONDS = 3.0
"""What workers must be expected to save: about twice the time that they take to start."""
_BRIEF_SECONDS = 2.0
"""Shards that this process finishes within this time of its start are not kept: that would only slow small jobs."""

_log = logging.getLogger("softtwin")


@contextmanager
def map_shards(
    job: Job, shards: Sequence[Any], workers: Workers = None, out: FilePath | None = None, costly: bool = False
) -> Iterator[Iterator[Arrays]]:
    """Yield the results in order. They are kept beside `out` until the block has succeeded.

    If the disk fills up they are removed to free it, unless they are `costly` to make again.
    """
    if not isinstance(workers, str | None):
        workers = min(checks.whole("workers", workers, 1, MAX_WORKERS), len(shards) or 1)
    if workers == 1 and out is None:
        yield map(job, shards)
        return
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder()) if out is None else folder_of(out)
        key = _digest(repr((softtwin.__version__, job)).encode())
        files = [folder / f"{key}-{_digest(repr(shard).encode())}.shard" for shard in shards]
        todo = {file: shard for file, shard in zip(files, shards, strict=True) if not _is_whole(file)}
        if kept := len(set(files)) - len(todo):
            _log.info("Resuming: %s holds %d of the %d shards", folder, kept, len(shards))
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FileError(f"cannot write {folder}: {error.strerror}") from None
        stack.callback(_tidy, folder)
        try:
            with closing(_work(job, todo, workers)) as work:
                yield _in_order(files, todo, work)
        except DiskFullError:
            _remove([] if costly else files)
            raise
        _remove(folder.glob("*.shard"))


def folder_of(out: FilePath) -> Path:
    """Where the finished shards of the file `out` are kept."""
    return Path(f"{out}.shards")


def all_cores() -> int:
    """The cores that this process may use. NUMBA_NUM_THREADS limits workers as it does threads."""
    return int(min(loky.cpu_count(), numba.config.NUMBA_NUM_THREADS))


class Carried:
    """A file that travels inside a job, so that workers need not see the same disk."""

    def __init__(self, path: FilePath) -> None:
        self._path = Path(path)
        try:
            self._content = self._path.read_bytes()
        except OSError as error:
            raise FileError(f"cannot read {path}: {error.strerror}") from None

    def open(self, reader: Callable[[Path], Any]) -> Any:
        """What `reader` makes of a short-lived copy. A refusal names the original."""
        with scratch_folder() as folder:
            with naming_full_disk(copy := folder / self._path.name):
                copy.write_bytes(self._content)
            try:
                return reader(copy)
            except InvalidValueError as error:
                raise InvalidValueError(str(error).replace(str(copy), str(self._path))) from None

    def __repr__(self) -> str:
        return _digest(self._content)


def _work(job: Job, todo: dict[Path, Any], workers: Workers) -> Generator[tuple[Path, Arrays | None]]:
    """Yield the file of each shard in `todo` once it is finished, with its arrays if this process made them."""
    left, cores, began = dict(todo), all_cores(), time.perf_counter()
    if workers is None and cores == 1:
        workers = 1
    try:
        packed = b"" if workers == 1 else cloudpickle.dumps(job)  # Before the job has opened anything.
    except (TypeError, pickle.PicklingError) as error:
        raise InvalidValueError(f"this job cannot be sent to workers ({error}): give files or classes") from None
    for done, (file, shard) in enumerate(todo.items()):
        if workers not in (None, 1):
            break
        wall, cpu = time.perf_counter(), time.process_time()
        arrays = job(shard)
        if time.perf_counter() - began > _BRIEF_SECONDS:
            store(file, arrays)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        del left[file]
        yield file, arrays
        # Kernels here may already use several cores. The first shard also compiles, so its time says little.
        saved = min(wall, cpu) * len(left) - cpu * math.ceil(len(left) / cores)
        if workers is None and done and saved > _START_SECONDS:
            workers = cores
    if left and workers:
        pool = on_cluster(packed, left, workers) if isinstance(workers, str) else on_cores(job, packed, left, workers)
        with closing(pool):
            yield from ((file, None) for file in pool)


def _in_order(files: list[Path], todo: dict[Path, Any], work: Iterator[Any]) -> Iterator[Arrays]:
    waiting = set(todo)
    for file in files:
        arrays = None
        while file in waiting:
            finished, arrays = next(work)
            waiting.remove(finished)
        yield _load(file) if arrays is None else arrays


def _load(file: Path) -> Arrays:
    with h5py.File(file) as stored:
        return {name: values[...] for name, values in stored.items()}


def _is_whole(file: Path) -> bool:
    with suppress(OSError), h5py.File(file):
        return True
    return False


def _remove(files: Iterable[Path]) -> None:
    for file in files:
        file.unlink(missing_ok=True)


def _tidy(folder: Path) -> None:
    """Remove the drafts of workers that were stopped, and the folder if that empties it."""
    remove_abandoned_drafts(folder)
    with suppress(OSError):
        folder.rmdir()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
