"""Checkpoints, from which an interrupted training run resumes. They hold only tensors, numbers and text."""

import io
import logging
from pathlib import Path
from typing import Any

from softtwin.files import FilePath, atomic

CHECKPOINTS = 25
"""How many times a run adds a point to its curve and saves its state."""

_log = logging.getLogger("softtwin")


def checkpoint_path(out: FilePath) -> Path:
    """Return the checkpoint file of the run that trains the model `out`."""
    return Path(f"{out}.checkpoint")


def save_checkpoint(path: Path, identity: str, seconds: float, **state: Any) -> None:
    """Save the state of a run that has trained for `seconds`. `identity` describes its data and options."""
    import torch  # Not at the top: the trainers first check that the [train] extra is there.

    content = io.BytesIO()  # On a full disk, torch's own writer does not give the cause.
    torch.save({"identity": identity, "seconds": seconds, **state}, content)
    with atomic(path, overwrite=True) as draft:
        draft.write_bytes(content.getvalue())


def load_checkpoint(path: Path, identity: str) -> dict[str, Any] | None:
    """Return the state that a run with this `identity` saved, or None if there is none. No code in the file is run."""
    import torch

    if not path.exists():
        return None
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # torch's errors for a damaged or foreign file have no common base.
        state = None
    if not isinstance(state, dict) or state.get("identity") != identity:
        _log.info("Starting afresh: %s is damaged, or from other data, other options or another version", path)
        return None
    _log.info("Resuming from %s, after %.0f s of training", path, state["seconds"])
    return state
