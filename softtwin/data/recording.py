"""Recordings: channels of equal length, each with its unit, in one versioned HDF5 file."""

import io
import math
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
from numpy.typing import ArrayLike, NDArray

import softtwin
from softtwin.data.hdf5 import Edit, write_hdf5
from softtwin.data.journal import Journal
from softtwin.errors import FileError, InvalidValueError, unknown
from softtwin.files import DiskFullError, FilePath, atomic, check_free, close_after, draft_folder
from softtwin.rig import CONTROL_RATE, Origin, RigSpec

FORMAT = "softtwin-recording"
FORMAT_VERSION = 1

Arrays = dict[str, NDArray[Any]]

_CHUNK_BYTES = 1 << 16
_COPY_BYTES = 1 << 22
_ROWS_AT = "rows_at"


@dataclass(frozen=True)
class Header:
    """A recording's metadata: which robot it is of, and how it was made."""

    robot: str
    origin: Origin
    seed: int | None = None
    parameters: str = ""
    """The TOML text of the twin that described the rig."""
    notes: Mapping[str, str | float] = field(default_factory=dict)
    """Free-form facts about the recording, such as its env and its controller."""
    control_rate: float | None = None
    """The rig's control rate in Hz. The first release did not store it, and always ran at 50 Hz."""

    @classmethod
    def of_rig(cls, spec: RigSpec, seed: int | None, notes: Mapping[str, str | float]) -> Self:
        """The header of a recording from a rig, with its twin, its control rate, and its notes beside these."""
        twin = spec.twin.to_toml() if spec.twin else ""
        return cls(spec.robot, spec.origin, seed, twin, {**spec.notes, **notes}, spec.control_rate)

    @property
    def dt(self) -> float:
        """The duration of one control step, in s."""
        return 1 / (self.control_rate or CONTROL_RATE)


class RecordingWriter:
    """Appends rows to an open recording. Get one from `write_recording`."""

    def __init__(self, store: Callable[[Arrays], None]) -> None:
        self._store = store
        self._shapes: dict[str, tuple[int, ...]] | None = None

    def append(self, channels: Mapping[str, ArrayLike]) -> None:
        """Add the same number of rows, along the first axis, to every channel."""
        arrays = {name: np.asarray(values) for name, values in channels.items()}
        lengths = {name: len(array) for name, array in arrays.items()}
        shapes = {name: array.shape[1:] for name, array in arrays.items()}
        if len(set(lengths.values())) != 1 or shapes.keys() != (self._shapes or shapes).keys():
            raise InvalidValueError(f"every channel needs the same number of rows, got {lengths}")
        self._shapes = self._shapes or shapes
        if shapes != self._shapes:
            raise InvalidValueError(f"the rows have had the shapes {self._shapes}, and now have {shapes}")
        self._store(arrays)


@contextmanager
def write_recording(
    path: FilePath, header: Header, units: Mapping[str, str], overwrite: bool = False, live: bool | None = None
) -> Iterator[RecordingWriter]:
    """Write a recording through the writer that this yields. `units` gives the SI unit of each channel.

    The file normally appears at `path` only when the block succeeds. A `live` recording exists from its first rows on,
    and keeps them after an error, a kill or a full disk. That is the default for data that are not simulated, since
    they cannot be made again.
    """
    if header.origin != "simulated" if live is None else live:
        live_file = _LiveFile(path, header, units, overwrite)
        try:
            yield RecordingWriter(live_file.store)
        except BaseException as error:
            close_after(error, live_file.close)
            raise
        live_file.close()
    else:
        with write_hdf5(path, overwrite) as edit:
            yield _writer(edit, header, units)


def joined(blocks: Sequence[Arrays]) -> Arrays:
    """Concatenate blocks of rows, channel by channel."""
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def finish_recording(path: FilePath) -> None:
    """Turn a live recording that was cut short into plain HDF5, for other programs. `Recording` opens both."""
    with Recording(path):  # Opening it reports a file that is missing or is not a recording.
        size = Path(path).stat().st_size
    full = DiskFullError(f"the disk is too full to finish {path} as plain HDF5. softtwin opens it as it is")
    if shutil.disk_usage(path).free < 1.1 * size + _COPY_BYTES:
        raise full
    try:
        with write_hdf5(path, overwrite=True, sync=True) as edit, Recording(path) as source:
            writer = _writer(edit, source.header, source.units)
            rows = max(1, _COPY_BYTES * len(source) // size)
            for start in range(0, max(len(source), 1), rows):
                writer.append({name: source[name][start : start + rows].copy() for name in source.units})
    except DiskFullError:
        raise full from None


def _writer(edit: Edit, header: Header, units: Mapping[str, str]) -> RecordingWriter:
    edit(lambda file: _write_header(file, header))
    return RecordingWriter(lambda arrays: edit(lambda file: _store(file["channels"], units, arrays)))


class _LiveFile:
    """A live recording: an HDF5 header with empty channels, followed by packed binary rows.

    The rows start at the byte offset `rows_at`, and a partly written last row is ignored. HDF5 itself cannot grow
    safely, because a kill between two of its writes can leave the whole file unreadable.
    """

    def __init__(self, path: FilePath, header: Header, units: Mapping[str, str], overwrite: bool) -> None:
        check_free(path, overwrite)
        self._path, self._units, self._overwrite = path, units, overwrite
        self._journal: Journal | None = None
        self._row: np.dtype[Any]
        self._head = io.BytesIO()
        with h5py.File(self._head, "w") as file:
            _write_header(file, header)
            file.attrs[_ROWS_AT] = 0
        try:  # Check that the folder is writable before the rig moves.
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            with draft_folder(Path(path).parent) as folder:
                (folder / "head").write_bytes(self._head.getvalue())
        except OSError as error:
            raise self._write_error(error) from None

    def store(self, arrays: Arrays) -> None:
        try:
            if self._journal:
                self._journal.append(self._packed(arrays))
            else:
                self._journal = self._begin(arrays)
        except FileError:
            raise
        except OSError as error:
            raise self._write_error(error) from None

    def close(self) -> None:
        if self._journal:
            self._journal.close()
            if self._journal.failure:
                raise self._write_error(self._journal.failure) from None
            finish_recording(self._path)

    def _begin(self, arrays: Arrays) -> Journal:
        with h5py.File(self._head, "r+") as file:
            _store(file["channels"], self._units, {name: array[:0] for name, array in arrays.items()})
            self._row = _row_type(file["channels"])
            file.flush()
            file.attrs.modify(_ROWS_AT, start := len(self._head.getvalue()) + _CHUNK_BYTES // 16)
        with atomic(self._path, self._overwrite) as draft:  # An existing file is replaced only once there are rows.
            draft.write_bytes(self._head.getvalue().ljust(start, b"\0") + self._packed(arrays))
        return Journal(self._path)

    def _packed(self, arrays: Arrays) -> memoryview:
        rows = np.empty(len(next(iter(arrays.values()))), self._row)
        for name, array in arrays.items():
            rows[name] = array
        return rows.view(np.uint8).data

    def _write_error(self, error: OSError) -> FileError:
        kept = ". It keeps the rows written so far" if self._journal else ""
        return FileError(f"cannot write {self._path}: {error.strerror}{kept}")


def _write_header(file: h5py.File, header: Header) -> None:
    fields = asdict(header)
    file.create_group("notes").attrs.update(fields.pop("notes"))
    file.create_group("channels", track_order=True)
    file.attrs.update({name: value for name, value in fields.items() if value is not None})
    file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION, softtwin_version=softtwin.__version__)


def _store(channels: h5py.Group, units: Mapping[str, str], arrays: Arrays) -> None:
    for name, array in arrays.items():
        if name not in channels:
            row = array.shape[1:]
            chunk = (max(1, _CHUNK_BYTES // (array.itemsize * math.prod(row))), *row)
            dataset = channels.create_dataset(name, (0, *row), array.dtype, maxshape=(None, *row), chunks=chunk)
            dataset.attrs["unit"] = units[name]
        dataset = channels[name]
        start = len(dataset)
        dataset.resize(start + len(array), axis=0)
        dataset[start:] = array


def _row_type(channels: h5py.Group) -> np.dtype[Any]:
    return np.dtype([(name, data.dtype, data.shape[1:]) for name, data in channels.items()])


class Recording:
    """An open recording. `recording["pose"]` reads from disk only the rows that are indexed; `[:]` reads all."""

    def __init__(self, path: FilePath) -> None:
        self.path = path
        self._channels: Any
        try:
            self._file = h5py.File(path, "r")
        except FileNotFoundError:
            raise FileError(f"{path} does not exist") from None
        except OSError as error:
            raise InvalidValueError(f"{path} is not a whole HDF5 file: {error}") from None
        try:
            self.header = self._header()
            self.units: dict[str, str] = {name: data.attrs["unit"] for name, data in self._file["channels"].items()}
            self.finished = _ROWS_AT not in self._file.attrs
            self._channels = self._file["channels"] if self.finished else self._live_rows()
        except BaseException as error:
            self.close()
            if isinstance(error, KeyError):
                raise InvalidValueError(f"{path} is not a softtwin recording: {error.args[0]}") from None
            raise

    def __getitem__(self, name: str) -> Any:
        if name not in self.units:
            raise InvalidValueError(f"{self.path}: {unknown('channel', name, self.units)}")
        return self._channels[name]

    def __contains__(self, name: str) -> bool:
        return name in self.units

    def __len__(self) -> int:
        return min((len(self[name]) for name in self.units), default=0)

    def close(self) -> None:
        """Release the file."""
        self._channels = None
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _live_rows(self) -> Any:
        row, start = _row_type(self._file["channels"]), self._file.attrs[_ROWS_AT]
        if row.hasobject or not row.itemsize or not isinstance(start, np.integer) or start < 0:
            raise InvalidValueError(f"{self.path} is damaged: the position or the type of its rows is invalid")
        count = (Path(self.path).stat().st_size - int(start)) // row.itemsize
        return np.asarray(np.memmap(self.path, row, "r", int(start), count)) if count > 0 else np.empty(0, row)

    def _header(self) -> Header:
        attributes = self._file.attrs
        if str(attributes.get("format")) != FORMAT:
            raise InvalidValueError(f"{self.path} is an HDF5 file, but not a softtwin recording")
        if attributes["format_version"] > FORMAT_VERSION:
            raise InvalidValueError(
                f"{self.path} has format {attributes['format_version']} and this softtwin reads up to "
                f"{FORMAT_VERSION}: upgrade softtwin"
            )
        seed = int(attributes["seed"]) if "seed" in attributes else None
        rate = float(attributes["control_rate"]) if "control_rate" in attributes else None
        if rate is not None and not 0 < rate < math.inf:
            raise InvalidValueError(f"{self.path} is damaged: its control rate is {rate}")
        notes = {name: np.asarray(value).item() for name, value in self._file["notes"].attrs.items()}
        return Header(attributes["robot"], attributes["origin"], seed, attributes["parameters"], notes, rate)
