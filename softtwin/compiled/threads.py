"""The threads that share a job's blocks. They meet in compiled code, which takes about a microsecond.

A job is a table of rows. Each thread has a row of counters, followed by one stored call for each stage. The blocks are
cut into chunks, and every stage runs on a chunk while it is in the cache. A thread takes the chunks of its own share
first, so that its robots stay in its core's cache from step to step, and then helps with the other shares.

The caller offers a job in the helpers' mailboxes, and starts on it at once. It takes back an offer that no helper has
accepted, so it never waits for one that is asleep or has no core. An idle helper watches its mailbox for a fraction of
a millisecond, and then sleeps. Unlike Numba's own pool, these threads are started anew after a fork.
"""

import atexit
import ctypes
import functools
import os
import sys
import threading

import numba
import numpy as np
from numpy.typing import NDArray

from softtwin.compiled.extension import (
    ROW,
    atomic_add,
    atomic_load,
    atomic_swap,
    call_address,
    make_call,
    native_address,
    row_at,
)
from softtwin.compiled.jit import inlined, kernel, subroutine

Row = NDArray[np.int64]

BLOCKS, CHUNK, THREADS, STAGES, CHECKS, POOL = range(6)
"""The columns of a job's first row. The first CHECKS stages run on the whole batch. POOL is the mailboxes' address."""
_NEXT, _STATUS = 8, 16
"""The columns of a thread's counters: the next chunk of its share, and its largest status. They share no cache line."""
_MAIL, _YIELD = 0, 8
"""The columns of a mailbox. The mail is zero, the address of an offered job, or that plus one once it is accepted."""
_BUSY_POLLS, _YIELDING_POLLS = 100_000, 400


class Helpers:
    """The helper threads of one process, which are started when they are first needed."""

    def __init__(self) -> None:
        self._mailboxes, self._process = np.zeros((numba.config.NUMBA_NUM_THREADS, ROW), np.int64), os.getpid()
        if sys.platform == "win32":
            step_aside = ctypes.windll.kernel32.SwitchToThread
        else:
            step_aside = ctypes.CDLL(None).sched_yield
        self._mailboxes[:, _YIELD] = ctypes.cast(step_aside, ctypes.c_void_p).value
        self._helpers: list[tuple[threading.Thread, threading.Event]] = []
        self._starting, self._stopped = threading.Lock(), False
        self.address = self._mailboxes.ctypes.data
        native_address(_watch, 0, 0)  # It is compiled here, and not in a helper.
        atexit.register(self._stop)

    def wake(self, count: int) -> None:
        """Have the first `count` helpers watch their mailboxes."""
        if count > len(self._helpers):
            with self._starting:
                for number in range(len(self._helpers) + 1, count + 1):
                    wanted = threading.Event()
                    thread = threading.Thread(None, self._serve, "softtwin", (number, wanted), daemon=True)
                    thread.start()
                    self._helpers.append((thread, wanted))
        for _, wanted in self._helpers[:count]:
            if not wanted.is_set():
                wanted.set()

    def _serve(self, number: int, wanted: threading.Event) -> None:
        while not self._stopped:
            wanted.wait()
            wanted.clear()
            _watch(self.address, number)

    def _stop(self) -> None:
        """End the threads, so that none runs compiled code while the process unloads it."""
        self._stopped = True
        for thread, wanted in self._helpers if os.getpid() == self._process else ():
            wanted.set()
            thread.join(1.0)


@functools.cache
def helpers(process: int) -> Helpers:
    """Return the helpers of the process with this id."""
    return Helpers()


@subroutine
def share(job: int) -> int:
    """Do the job at this address, with whichever helpers come, and return its largest status."""
    head = row_at(job, 0)
    threads, rows, chunks = head[THREADS], 1 + head[STAGES], _chunks(head)
    refused = _run_stages(job, 0, 0, head[CHECKS], 0, head[BLOCKS])
    if refused:
        return refused
    for thread in range(threads):
        counters = row_at(job, thread * rows)
        counters[_NEXT], counters[_STATUS] = chunks * thread // threads, 0
    for thread in range(1, threads):
        atomic_swap(row_at(head[POOL], thread), _MAIL, 0, job)
    status = _work(job, 0)
    for thread in range(1, threads):
        mailbox, polls = row_at(head[POOL], thread), 0
        atomic_swap(mailbox, _MAIL, job, 0)
        while atomic_load(mailbox, _MAIL) == job + 1:
            polls = _pause(mailbox, polls)
        status = max(status, row_at(job, thread * rows)[_STATUS])
    return status


@kernel
def _watch(pool: int, thread: int) -> None:
    """Accept the jobs that are offered to this thread, until none has come for a while."""
    mailbox, polls = row_at(pool, thread), 0
    while polls < _BUSY_POLLS + _YIELDING_POLLS:
        polls = _pause(mailbox, polls)
        job = atomic_load(mailbox, _MAIL)
        if job and atomic_swap(mailbox, _MAIL, job, job + 1) == job:
            row_at(job, thread * (1 + row_at(job, 0)[STAGES]))[_STATUS] = _work(job, thread)
            atomic_swap(mailbox, _MAIL, job + 1, 0)
            polls = 0


@inlined
def _pause(mailbox: Row, polls: int) -> int:
    """Count a poll. After some tens of microseconds, leave the core to any other thread that needs it."""
    if polls >= _BUSY_POLLS:
        call_address(mailbox[_YIELD])
    return polls + 1


@inlined
def _chunks(head: Row) -> int:
    return (head[BLOCKS] + head[CHUNK] - 1) // head[CHUNK]


@subroutine
def _work(job: int, thread: int) -> int:
    head, status = row_at(job, 0), 0
    threads, stages, chunks = head[THREADS], head[STAGES], _chunks(head)
    for turn in range(threads):
        owner = (thread + turn) % threads
        counters, last = row_at(job, owner * (1 + stages)), chunks * (owner + 1) // threads
        chunk = atomic_add(counters, _NEXT, 1)
        while chunk < last:
            start, stop = chunk * head[CHUNK], min((chunk + 1) * head[CHUNK], head[BLOCKS])
            status = max(status, _run_stages(job, thread, head[CHECKS], stages, start, stop))
            chunk = atomic_add(counters, _NEXT, 1)
    return status


@inlined
def _run_stages(job: int, thread: int, first: int, last: int, start: int, stop: int) -> int:
    """Run the stages from `first` up to `last` on a range of blocks, until one returns a status other than zero."""
    for stage in range(first, last):
        status = make_call(row_at(job, thread * (1 + row_at(job, 0)[STAGES]) + 1 + stage), start, stop)
        if status:
            return status
    return 0
