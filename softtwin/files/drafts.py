"""Hidden temporary folders for unfinished files (drafts). A later writer removes those left by a killed process.

A writer holds a lock for as long as its folder exists. The operating system releases that lock when the process ends,
however it ends, so a folder whose lock can be taken has been abandoned.
"""

import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = ".softtwin-draft-"
_LOCK_PATTERN = f"{_PREFIX}{'[0-9a-f]' * 12}.lock"
_LOCKING_SECONDS = 60
"""The age below which a lock file without a folder is left alone, since its writer may be about to lock it."""


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """Yield a new hidden folder in `parent`, and remove it with its content afterwards."""
    remove_abandoned_drafts(parent)
    folder = parent.absolute() / f"{_PREFIX}{uuid.uuid4().hex[:12]}"
    with _locked(folder):
        folder.mkdir()
        yield folder


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a private draft folder among the system's temporary files."""
    with draft_folder(Path(tempfile.gettempdir())) as folder:
        folder.chmod(0o700)
        yield folder


def remove_abandoned_drafts(parent: Path) -> None:
    """Remove the draft folders in `parent` whose writers are no longer running."""
    for lock in parent.glob(_LOCK_PATTERN):
        folder = lock.with_suffix("")
        with suppress(OSError):  # Its writer is still running, or it belongs to another user.
            if folder.exists() or time.time() - lock.stat().st_mtime > _LOCKING_SECONDS:
                with _locked(folder):
                    pass


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Hold a draft folder's lock, and remove the folder and the lock at the end.

    Raises `TimeoutError` if another writer holds the lock.
    """
    from filelock import FileLock  # It is slow to import, and most programs never write.

    lock = Path(f"{folder}.lock")
    held = FileLock(lock, timeout=0, thread_local=False)
    held.acquire()
    try:
        yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        held.release()
        with suppress(OSError):
            if not folder.exists():  # Windows cannot delete an open file. The lock file then marks it for later.
                lock.unlink()
