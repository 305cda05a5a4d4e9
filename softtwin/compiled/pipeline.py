"""Running kernels over the blocks of a batch, on every core: one at a time, or several in one call.

A call from Python costs about 0.1 µs for each array that it passes, and holds the GIL meanwhile. So where threads share
the work, or the same kernels run again and again, the arguments are stored in memory, and compiled code makes the call.
"""

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from softtwin.compiled.extension import ROW, WIDTH, Kernel, address_of, native_address, pack_call, row_at
from softtwin.compiled.jit import kernel
from softtwin.compiled.threads import BLOCKS, CHECKS, CHUNK, POOL, STAGES, THREADS, Row, helpers, share

_SECONDS_PER_THREAD = 40e-6
"""The least work that is worth a thread of its own. A pipeline's calls are stored already, so a quarter is enough."""
_SECONDS_PER_CHUNK = 5e-6
_REPLACED = 24
"""The column of a job's first row that counts the arrays to replace. Four columns for each of them follow."""

_addresses: dict[tuple[Callable[..., int], int], int] = {}
"""The address of each kernel's machine code, under the kernel and the unpacker that stands for its arguments' types."""


class PerThread(NamedTuple):
    """An argument of which each thread needs its own, such as a workspace. `make()` returns one."""

    make: Callable[[], Any]


@dataclass(slots=True)
class Stage:
    """A kernel that is called as `function(start, stop, *arguments)` on a range of blocks, and returns a status."""

    function: Callable[..., int]
    seconds_each: float
    """About how long it takes for one robot."""
    arguments: tuple[Any, ...]

    def run(self, size: int) -> int:
        """Run it over the blocks of `size` robots, and return its largest status."""
        threads = _threads(size, self.seconds_each) if size > WIDTH and isinstance(self.function, Kernel) else 1
        if threads == 1:
            return self.function(0, _blocks(size), *self.for_a_thread())
        return _Job([self], size, threads).run(_share)

    def for_a_thread(self) -> tuple[Any, ...]:
        """Return the arguments for one thread. Only the first may be `PerThread`."""
        if self.arguments and type(first := self.arguments[0]) is PerThread:
            return first.make(), *self.arguments[1:]
        return self.arguments


def run_blocks(function: Callable[..., int], size: int, seconds_each: float, *arguments: Any) -> int:
    """Call the kernel `function(start, stop, *arguments)` over the blocks of `size` robots; return its largest status.

    The blocks are shared among Numba's number of threads if the work, about `seconds_each` for a robot, pays for that.
    """
    return Stage(function, seconds_each, arguments).run(size)


def pipeline(stages: Sequence[Stage], size: int, stand_ins: Sequence[NDArray[Any]]) -> Callable[..., int]:
    """Join kernels into one compiled function, which returns their largest status.

    The first stage checks the whole batch. The others then run on each chunk of blocks in turn, until one fails.

    Each call takes four arrays in place of the four `stand_ins`, of which the stages' arguments may be views. They must
    be contiguous, and have the stand-ins' types and sizes. Nothing checks that.
    """
    job = _Job(stages, size, _threads(size, 4 * sum(stage.seconds_each for stage in stages)), checks=1)
    calls, replaced = job.rows[0, 1:], []
    for number, array in enumerate(stand_ins):
        offsets = calls - array.ctypes.data
        for stage, column in np.argwhere((offsets >= 0) & (offsets < array.nbytes)):
            replaced += [1 + stage, column, number, offsets[stage, column]]
    job.rows[0, 0, _REPLACED : _REPLACED + 1 + len(replaced)] = len(replaced) // 4, *replaced
    if job.threads > 1:
        return functools.partial(job.run, _replace_and_share)
    direct = functools.partial(_replace_and_share, job.address)
    vars(direct)["job"] = job  # The address is valid while the job lives.
    return direct


class _Job:
    """The table that `share` takes. It keeps the stages' arguments alive."""

    def __init__(self, stages: Sequence[Stage], size: int, threads: int, checks: int = 0) -> None:
        self.threads, self.rows = threads, np.zeros((threads, 1 + len(stages), ROW), np.int64)
        self.address = self.rows.ctypes.data
        self._arguments = [[stage.for_a_thread() for stage in stages] for _ in range(threads)]
        for rows, given in zip(self.rows, self._arguments, strict=True):
            for row, stage, arguments in zip(rows[1:], stages, given, strict=True):
                if (key := (stage.function, _packer(stage.function)(row, arguments))) not in _addresses:
                    _addresses[key] = native_address(stage.function, 0, 0, *arguments)
                row[1] = _addresses[key]
        blocks, chunk = _blocks(size), 1
        seconds = WIDTH * sum(stage.seconds_each for stage in stages)
        while chunk < blocks and chunk * seconds < _SECONDS_PER_CHUNK:
            chunk *= 2
        head = self.rows[0, 0]
        head[BLOCKS], head[CHUNK], head[THREADS] = blocks, chunk, threads
        head[STAGES], head[CHECKS] = len(stages), checks

    def run(self, function: Callable[..., int], *arrays: NDArray[Any]) -> int:
        pool = helpers(os.getpid())
        pool.wake(self.threads - 1)
        self.rows[0, 0, POOL] = pool.address
        return function(self.address, *arrays)


def _blocks(size: int) -> int:
    return (size + WIDTH - 1) // WIDTH


def thread_limit() -> int:
    """Return the most threads that a job may use, which NUMBA_NUM_THREADS or `numba.set_num_threads` can lower."""
    try:
        numba.threading_layer()
    except ValueError:  # Asking would start OpenMP, which resets PyTorch's number of threads.
        return int(numba.config.NUMBA_NUM_THREADS)
    return int(numba.get_num_threads())


def _threads(size: int, seconds_each: float) -> int:
    useful = min(_blocks(size), int(size * seconds_each / _SECONDS_PER_THREAD))
    return min(useful, thread_limit()) if useful > 1 else 1


@functools.cache
def _packer(function: Any) -> Callable[..., int]:
    """Build the kernel that stores one function's arguments. Each has files of its own in the cache."""

    def pack(row: Row, arguments: Any) -> int:
        return pack_call(row, arguments)

    pack.__qualname__ = f"pack_{function.py_func.__module__}_{function.py_func.__qualname__}"
    return kernel(pack)


@kernel
def _share(job: int) -> int:
    return share(job)


@kernel
def _replace_and_share(job: int, a: NDArray[Any], b: NDArray[Any], c: NDArray[Any], d: NDArray[Any]) -> int:
    head, addresses = row_at(job, 0), (address_of(a), address_of(b), address_of(c), address_of(d))
    for thread in range(head[THREADS]):
        for at in range(_REPLACED + 1, _REPLACED + 1 + 4 * head[_REPLACED], 4):
            row_at(job, thread * (1 + head[STAGES]) + head[at])[head[at + 1]] = addresses[head[at + 2]] + head[at + 3]
    return share(job)
