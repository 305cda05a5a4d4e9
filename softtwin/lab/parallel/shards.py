"""Mapping a job over shards of work, in this process or on workers, with the same results in the same order.

A job is a callable dataclass that turns a shard into named arrays, and depends only on its fields and the shard. Each
finished shard is saved as an HDF5 file, named by a hash of the `repr` of both, so that a repeated call resumes after an
interruption.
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
"""The number of processes, including this one, or a Ray cluster's address. None uses all cores if that is faster."""

MAX_WORKERS = 1024

_START_SECONDS = 3.0
"""The expected saving in seconds above which workers are started. It is about twice their start-up time."""
_BRIEF_SECONDS = 2.0
"""Shards that this process finishes within its first seconds are not saved, since that would slow small jobs."""

_log = logging.getLogger("softtwin")


@contextmanager
def map_shards(
    job: Job, shards: Sequence[Any], workers: Workers = None, out: FilePath | None = None, costly: bool = False
) -> Iterator[Iterator[Arrays]]:
    """Yield an iterator over the job's result for each shard, in order.

    Finished shards are saved in a folder beside `out` until the block succeeds. If the disk fills up, they are deleted
    to free space, unless they are `costly` to compute again.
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
        todo = {file: shard for file, shard in zip(files, shards, strict=True) if not _is_complete(file)}
        if kept := len(set(files)) - len(todo):
            _log.info("Resuming: %s holds %d of the %d shards", folder, kept, len(shards))
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FileError(f"cannot write {folder}: {error.strerror}") from None
        stack.callback(_clean_up, folder)
        try:
            with closing(_work(job, todo, workers)) as work:
                yield _in_order(files, todo, work)
        except DiskFullError:
            _remove([] if costly else files)
            raise
        _remove(folder.glob("*.shard"))


def folder_of(out: FilePath) -> Path:
    """The folder that holds the finished shards of the output file `out`."""
    return Path(f"{out}.shards")


def all_cores() -> int:
    """The number of cores that this process may use. NUMBA_NUM_THREADS limits the workers too."""
    return int(min(loky.cpu_count(), numba.config.NUMBA_NUM_THREADS))


class EmbeddedFile:
    """A file's content embedded in a job, so that workers need no shared file system."""

    def __init__(self, path: FilePath) -> None:
        self._path = Path(path)
        try:
            self._content = self._path.read_bytes()
        except OSError as error:
            raise FileError(f"cannot read {path}: {error.strerror}") from None

    def open(self, reader: Callable[[Path], Any]) -> Any:
        """Call `reader` on a temporary copy of the file, and return its result. Errors name the original path."""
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
        pickled = b"" if workers == 1 else cloudpickle.dumps(job)  # Pickle the job before it opens any rig or file.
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
        # Kernels may already use several cores. The first shard is not used for the estimate, since it also compiles.
        saved = min(wall, cpu) * len(left) - cpu * math.ceil(len(left) / cores)
        if workers is None and done and saved > _START_SECONDS:
            workers = cores
    if left and workers:
        pool = on_cluster(pickled, left, workers) if isinstance(workers, str) else on_cores(job, pickled, left, workers)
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


def _is_complete(file: Path) -> bool:
    with suppress(OSError), h5py.File(file):
        return True
    return False


def _remove(files: Iterable[Path]) -> None:
    for file in files:
        file.unlink(missing_ok=True)


def _clean_up(folder: Path) -> None:
    """Remove the drafts of workers that were stopped, and then the folder if it is empty."""
    remove_abandoned_drafts(folder)
    with suppress(OSError):
        folder.rmdir()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
