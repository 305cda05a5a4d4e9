"""Writing a data set as its rows arrive, whichever robot makes them."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from softtwin.data import Header, write_recording
from softtwin.envs.batch import Channels
from softtwin.files import DiskFullError, FilePath, remove_abandoned_drafts
from softtwin.rig import Rig


@dataclass(frozen=True)
class Collected:
    """A summary of a data set that was collected."""

    out: FilePath
    samples: int
    episodes: int
    origin: str


def write_samples(
    out: FilePath,
    overwrite: bool,
    header: Header,
    units: Mapping[str, str],
    blocks: Iterator[Channels],
    samples: int,
    rig: Rig,
    show: Callable[[Channels], object] | None = None,
) -> Collected:
    """Write and `show` the first `samples` rows of `blocks`, and close the rig that they come from."""
    with (
        write_recording(out, header, units, overwrite) as writer,
        tqdm(total=samples, desc="Collecting", unit="sample", delay=1, disable=None) as progress,
    ):
        left = samples
        while left:
            block = {name: values[:left] for name, values in next(blocks).items()}
            if left == samples:
                check_room(out, samples * sum(values[0].nbytes for values in block.values()))
            writer.append(block)
            if show:
                show(block)
            left -= len(block["time"])
            progress.update(len(block["time"]))
        rig.close()  # Hardware would miss its steps, and vent abruptly, while the file is being finished.
    return Collected(out, samples, int(block["episode"][-1]) + 1, header.origin)


def check_room(out: FilePath, size: int) -> None:
    """Refuse to write `size` bytes where they would not fit."""
    folder = next(each for each in Path(out).absolute().parents if each.exists())
    remove_abandoned_drafts(folder)
    if size > (free := shutil.disk_usage(folder).free):
        raise DiskFullError(f"{out} would take {size / 1e6:,.1f} MB, and its disk has {free / 1e6:,.1f} MB free")
