"""The backends of `shards.map_shards`: local processes, and a Ray cluster.

Both take the job pickled by cloudpickle and a dictionary from result files to shards, and yield each file once it is
written.
"""

import functools
import io
import logging
import signal
import socket
import sys
import threading
from collections.abc import Callable, Generator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import ExitStack, redirect_stderr, suppress
from itertools import islice
from logging.handlers import BufferingHandler
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import cloudpickle
import loky
from tqdm import tqdm

import softtwin
from softtwin.data.hdf5 import write_hdf5
from softtwin.data.recording import Arrays
from softtwin.errors import InvalidValueError, MissingExtraError, SofttwinError

Job = Callable[[Any], Arrays]

_ONE_THREAD = dict.fromkeys(("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_IDLE_SECONDS = 10
"""The idle time after which a local worker exits, so that none outlives a caller that was killed."""
_CONNECT_SECONDS = 5
_RESUME = "The same command resumes from the finished shards"

_log = logging.getLogger("softtwin")


class WorkerError(SofttwinError, RuntimeError):
    """A worker process or a cluster failed, for a reason outside the job itself."""


def store(file: Path, arrays: Arrays) -> None:
    """Write a finished shard."""
    with write_hdf5(file, overwrite=True, track_order=True) as edit:
        edit(lambda stored: stored.update(arrays))


def on_cores(job: Job, pickled: bytes, shards: dict[Path, Any], workers: int) -> Generator[Path]:
    """Run shards in this process and in `workers` − 1 new ones, which do not import the caller's script."""
    others = min(workers - 1, len(shards))
    pool = loky.ProcessPoolExecutor(
        others,
        timeout=_IDLE_SECONDS,
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_IGN),  # The caller handles Ctrl-C, and ends the workers.
        env=_ONE_THREAD,
    )

    def send(file: Path) -> None:
        pool.submit(_run, pickled, shards[file], file.resolve()).result().unwrap()

    # The pool would queue several shards per process. One thread per process submits them singly, to balance the load.
    senders, finished = ThreadPoolExecutor(others, "softtwin-sender"), SimpleQueue[Future[None]]()
    try:
        files = {senders.submit(send, file): file for file in shards}
        for future in files:
            future.add_done_callback(finished.put)
        stolen = (file for future, file in islice(files.items(), others, None) if future.cancel())
        for _ in shards:
            if finished.empty() and (file := next(stolen, None)):
                store(file, job(shards[file]))
            if not (future := _next_of(finished)).cancelled():
                future.result()
            yield files[future]
    except BrokenExecutor:
        raise WorkerError(f"a worker died, perhaps for lack of memory: try fewer --workers. {_RESUME}") from None
    finally:
        senders.shutdown(wait=False, cancel_futures=True)
        pool.shutdown(kill_workers=True)


def on_cluster(pickled: bytes, shards: dict[Path, Any], address: str) -> Generator[Path]:
    """Run shards on a Ray cluster, which retries those of a worker or node that dies. No shared disk is needed."""
    try:
        import ray
    except ImportError:
        raise MissingExtraError("a Ray cluster", "cluster") from None

    with ExitStack() as stack:
        if not ray.is_initialized():
            _check_reachable(address)
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            except (ConnectionError, RuntimeError, ValueError) as error:
                raise WorkerError(f"cannot join the Ray cluster at {address}: {_last_line(error)}") from None
            stack.callback(ray.shutdown)
        task: Any = ray.remote(num_cpus=1, runtime_env={"env_vars": _ONE_THREAD})(_run)
        shared, waiting = ray.put(pickled), iter(shards.items())
        running: dict[Any, Path] = {}
        stack.callback(lambda: [ray.cancel(result, force=True) for result in running])
        for _ in shards:
            # Submit enough to keep every core busy, but not so many that results pile up in the cluster's memory.
            slots = 2 * int(ray.cluster_resources().get("CPU", 0)) + 2 - len(running)
            for file, shard in islice(waiting, max(slots, 0)):
                running[task.remote(shared, shard, version=softtwin.__version__)] = file
            (result,), _ = ray.wait(list(running))
            try:
                store(file := running.pop(result), ray.get(result).unwrap())
            except ray.exceptions.RayError as error:
                raise WorkerError(f"a shard failed on the cluster: {_last_line(error)}. {_RESUME}") from error
            yield file


class _Outcome(NamedTuple):
    """The result of one shard on a worker: its warnings, and either its arrays or its error."""

    warnings: list[str]
    arrays: Any = None
    failure: tuple[type[SofttwinError], tuple[Any, ...], dict[str, Any]] | None = None
    """The error's type, arguments and attributes. Pickle cannot rebuild an error that has a custom constructor."""

    def unwrap(self) -> Arrays:
        """Log the warnings, then raise the error or return the arrays, as the job would have in this process."""
        for warning in self.warnings:
            _log.warning(warning)
        if self.failure:
            kind, args, attributes = self.failure
            error = kind.__new__(kind)
            error.args, error.__dict__ = args, attributes
            raise error
        return self.arrays


def _run(pickled: bytes, shard: Any, file: Path | None = None, version: str = softtwin.__version__) -> _Outcome:
    arrays, failure, captured = None, None, BufferingHandler(sys.maxsize)
    _log.addHandler(captured)
    tqdm.set_lock(threading.RLock())  # Its default lock is a semaphore, which a worker leaks when it is ended.
    try:
        if version != softtwin.__version__:
            raise WorkerError(f"{socket.gethostname()} has softtwin {softtwin.__version__}: install {version} there")
        with redirect_stderr(io.StringIO()):  # Progress bars from several workers would overwrite each other.
            arrays = _unpickled(pickled)(shard)
        if file:
            store(file, arrays)
    except SofttwinError as error:
        failure = type(error), error.args, vars(error)
    finally:
        _log.removeHandler(captured)
    return _Outcome([record.getMessage() for record in captured.buffer], None if file else arrays, failure)


@functools.lru_cache(maxsize=1)
def _unpickled(pickled: bytes) -> Job:
    """Unpickle a job once per worker, so that it keeps the rigs and controllers that it has opened."""
    return cloudpickle.loads(pickled)


def _next_of(finished: SimpleQueue[Future[None]]) -> Future[None]:
    while True:
        with suppress(Empty):
            return finished.get(timeout=0.2)  # On Windows, Ctrl-C does not end an endless wait.


def _check_reachable(address: str) -> None:
    """Fail quickly if no cluster listens at `address`. Ray itself would retry for minutes."""
    if address == "auto":
        return
    try:
        head = urlsplit(f"//{address}")
        if not (head.hostname and head.port):
            raise ValueError
        socket.create_connection((head.hostname, head.port), _CONNECT_SECONDS).close()
    except ValueError:
        raise InvalidValueError(f'a Ray cluster\'s address is "auto" or HOST:PORT, got {address!r}') from None
    except OSError as error:
        raise WorkerError(f"no Ray cluster answers at {address}: {error.strerror or error}") from None


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2].rstrip(".")
