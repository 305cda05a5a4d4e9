"""Importing photo folders and videos, with a table of labels, as data to train estimators on."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, compress
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from softtwin.data.clocks import estimate_delay, resample
from softtwin.data.mapping import Log, Mapping, read_log, report_unused
from softtwin.data.readers.images import READ_SUFFIXES, Image, list_photos, read_image, read_video, report_unread
from softtwin.data.readers.streams import listed
from softtwin.data.readers.table import key
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath, protect, protects_inputs, together
from softtwin.lab.importing.log import Imported, check_import, lists_warnings, summary
from softtwin.registry import find_robot, robots

_THUMBNAIL = (16, 12)
_COMPONENTS = 3
"""The principal components of the frames' thumbnails from which a video's delay is estimated."""


class Footage(NamedTuple):
    """How one robot's photos and videos are imported."""

    columns: tuple[str, ...]
    """The columns of the labels that name each camera's photo."""
    labels: tuple[str, ...]
    """The channels that every image must be labelled with."""
    write: Callable[[Iterator[list[Image]], Log, FilePath | None, FilePath, bool], Any]
    """A function that writes the data set, and returns the rows that it kept."""
    optional: tuple[str, ...] = ()
    """The channels that label every image if the table has them."""


@protects_inputs
@lists_warnings
def import_footage(
    sources: Sequence[FilePath],
    labels: FilePath,
    out: FilePath,
    mapping: Mapping | None = None,
    tracker: FilePath | None = None,
    delay: float | None = None,
    overwrite: bool = False,
) -> Imported:
    """Import labelled photos or videos as a data set for `train`.

    Args:
        sources: a folder or a video for each camera; or one folder, if the labels name the photos.
        labels: a plain table, or one that `mapping` describes. It needs the channels in the robot's `Footage.labels`,
            and for videos also the time.
        tracker: the file of a marker tracker or an outline tracker, for the bending actuator.
        delay: what a video's clock reads when that of the labels reads zero, in s. The default is to estimate it.
    """
    log, paths = read_log(labels, mapping, keep_spare=True), [Path(source) for source in sources]
    needed = _footage_of(log).labels
    if missing := [name for name in needed if name not in log.channels]:
        raise InvalidValueError(f"{labels} has no {missing[0]} to label the images with")
    needed += tuple(name for name in _footage_of(log).optional if name in log.channels)
    log.channels.pop("markers", None)
    log.notes = {"source": ", ".join(path.name for path in (*paths, Path(labels)))}
    if all(path.is_dir() for path in paths):
        photos = _photos(paths, log)
        protect(file for files in photos for file in files)
        check_import(labels, mapping, out, overwrite)
        images: Iterator[Any] = ([read_image(file) for file in files] for files in photos)
    else:
        check_import(labels, mapping, out, overwrite)
        _check_count(paths, log, "video")
        delay = _label_frames(paths[0], log, delay)
        images = ([frame for _, frame in frames] for frames in zip(*map(read_video, paths), strict=False))
    report_unused(log.source, list(log.spare))
    labelled = np.all([np.isfinite(log.channels[name].reshape(len(log), -1)).all(axis=1) for name in needed], axis=0)
    if not labelled.any():
        raise InvalidValueError(f"{labels} labels none of the images")
    if rows := [str(row + 1) for row in np.flatnonzero(~labelled)]:
        logging.getLogger("softtwin").warning("Left out the images without labels, which are number %s", listed(rows))
    log.channels = {name: values[labelled] for name, values in log.channels.items()}
    images = iter(tqdm(compress(images, labelled), "Reading images", len(log), delay=1, disable=None))
    with together():
        kept = _footage_of(log).write(images, log, tracker, out, overwrite)
        log.channels = {name: values[kept] for name, values in log.channels.items()}
        return summary(log, out, overwrite, delay)


def _footage_of(log: Log) -> Footage:
    if not (footage := log.robot and find_robot(log.robot).footage):
        filmed = ", ".join(name for name, robot in robots().items() if robot.footage)
        raise InvalidValueError(f"{log.source} must label the images of one of these robots: {filmed}")
    return footage


def _check_count(paths: Sequence[Path], log: Log, kind: str) -> None:
    if len(paths) != (cameras := len(_footage_of(log).columns)):
        raise InvalidValueError(
            f"the {log.robot!r} robot has {cameras} camera(s): give a {kind} for each, not {len(paths)}"
        )


def _photos(folders: Sequence[Path], log: Log) -> list[tuple[Path, ...]]:
    """Return the photos of each row: those that it names, or else the next one in each folder."""
    columns = _footage_of(log).columns
    usual = [name for column in columns for name in log.spare if key(name) == column]
    catalogues = [_catalogue(folder) for folder in folders]
    named = (
        usual
        if len(usual) == len(columns)
        else [name for name in log.spare if _names_photos(log.spare[name], catalogues)]
    )
    if len(folders) == 1 and len(named) == len(columns):
        folders, catalogues = [*folders] * len(columns), catalogues * len(columns)
    _check_count(folders, log, "folder")
    if len(named) not in (0, 1, len(columns)):
        raise InvalidValueError(
            f"{log.source} names photos in the columns {', '.join(named)}: call those to use {', '.join(columns)}"
        )
    if named:  # A single column names the photos of every camera.
        triples = zip(folders, catalogues, named * len(columns), strict=False)
        cameras = [[_named_photo(cell, folder, own) for cell in log.spare[name]] for folder, own, name in triples]
        log.spare = {name: cells for name, cells in log.spare.items() if name not in named}
    else:
        cameras = [list_photos(folder) for folder in folders]
    for folder in dict.fromkeys(folders):
        report_unread(folder, chain(*cameras))
    for folder, files in zip(folders, cameras, strict=True):
        if len(files) != len(log):
            raise InvalidValueError(
                f"{folder} has {len(files)} photos and {log.source} has {len(log)} rows: name each row's photos "
                f"in the columns {', '.join(columns)}"
            )
    return list(zip(*cameras, strict=True))


def _catalogue(folder: Path) -> dict[str, Path]:
    """A folder's photos by their names in lower case, and without the suffix where that tells them apart."""
    photos = list_photos(folder)
    stems = Counter(file.stem.lower() for file in photos)
    return {file.stem.lower(): file for file in photos if stems[file.stem.lower()] == 1} | {
        file.name.lower(): file for file in photos
    }


def _names_photos(cells: Any, catalogues: Sequence[dict[str, Path]]) -> bool:
    """Whether a column holds the names of photos, whatever it is called."""
    names = [PureWindowsPath(cell.strip().lower()) for cell in cells if isinstance(cell, str)]
    return any(name.suffix in READ_SUFFIXES or any(name.name in each for each in catalogues) for name in names)


def _named_photo(cell: Any, folder: Path, catalogue: dict[str, Path]) -> Path:
    """The photo that a cell names. Its path may be from the computer on which the table was made."""
    text = cell.strip() if isinstance(cell, str) else f"{cell:.15g}"
    if (folder / text).is_file():
        return folder / text
    if photo := catalogue.get(PureWindowsPath(text).name.lower()):
        return photo
    raise InvalidValueError(f"{folder} has no photo {text!r}, which the labels name")


def _label_frames(path: Path, log: Log, delay: float | None) -> float:
    """Resample `log` to one row for each frame of the video, and return the video's delay."""
    if "time" not in log.channels:
        raise InvalidValueError(f"{log.source} needs a time column or a rate to label a video")
    if (np.diff(log.channels["time"]) < 0).any():
        raise InvalidValueError(f"{log.source} holds several runs: keep the one that the video shows")
    stamped = [
        (time, cv2.resize(frame, _THUMBNAIL, interpolation=cv2.INTER_AREA).ravel()) for time, frame in read_video(path)
    ]
    if len(stamped) < 2:
        raise InvalidValueError(f"{path} has {len(stamped)} frames")
    times, thumbnails = (np.array(part, float) for part in zip(*stamped, strict=True))
    clock = log.channels.pop("time")
    if delay is None:
        thumbnails -= thumbnails.mean(axis=0)
        components = thumbnails @ np.linalg.eigh(thumbnails.T @ thumbnails)[1][:, -_COMPONENTS:]
        motion = log.channels["pose" if "pose" in log.channels else "pressures"]
        delay = estimate_delay(clock, motion, times, components, "Give the video's time less the labels' as --delay")
    at_frames = {name: resample(times - delay, clock, each) for name, each in log.channels.items() if name != "episode"}
    log.channels, log.notes["delay"] = {"time": times - delay, **at_frames}, delay
    return delay
