"""Writing files safely: atomically, never over an input, and without leaving temporary files behind."""

from softtwin.files.drafts import draft_folder, remove_abandoned_drafts, scratch_folder
from softtwin.files.inputs import FilePath, protect, protects_inputs
from softtwin.files.writing import (
    DISK_FULL_ERRNOS,
    DiskFullError,
    atomic,
    check_free,
    check_outputs,
    close_after,
    naming_full_disk,
    together,
)

__all__ = [
    "DISK_FULL_ERRNOS",
    "DiskFullError",
    "FilePath",
    "atomic",
    "check_free",
    "check_outputs",
    "close_after",
    "draft_folder",
    "naming_full_disk",
    "protect",
    "protects_inputs",
    "remove_abandoned_drafts",
    "scratch_folder",
    "together",
]
