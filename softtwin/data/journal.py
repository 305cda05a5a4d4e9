"""An append-only file that is written on a background thread, so that a slow disk never stalls a control loop."""

import os
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from softtwin.files import FilePath

_BACKLOG = 256
"""The number of writes that can be queued before `append` blocks."""
_SYNC_EVERY = 0.4
"""The seconds between calls of fsync. Written data survive a kill at once, and a power cut after the next fsync."""


class Journal:
    """Appends bytes to a file in order. The first failure ends the writing, and the next call raises it."""

    def __init__(self, path: FilePath) -> None:
        self.failure: OSError | None = None
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0))
        self._pending: deque[Future[None]] = deque(maxlen=_BACKLOG)
        self._closed = threading.Event()
        self._writer = ThreadPoolExecutor(1, "softtwin-journal")
        self._syncer = threading.Thread(target=self._keep_syncing, name="softtwin-sync", daemon=True)
        self._syncer.start()

    def append(self, data: memoryview) -> None:
        """Queue bytes for writing. The caller must not modify them afterwards."""
        if self.failure:
            raise self.failure
        if len(self._pending) == _BACKLOG:
            self._pending[0].result()
        self._pending.append(self._writer.submit(self._write, data))

    def close(self) -> None:
        """Wait for the queued writes, and close the file. `failure` is None if they all succeeded."""
        self._writer.shutdown()
        self._closed.set()
        self._syncer.join()
        os.close(self._descriptor)

    def _write(self, data: memoryview) -> None:
        try:
            while data and not self.failure:
                data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            self.failure = error

    def _keep_syncing(self) -> None:
        try:
            while not self._closed.wait(_SYNC_EVERY):
                os.fsync(self._descriptor)
        except OSError as error:
            self.failure = error
