"""Reading the variables of a MATLAB file: arrays, structs, cell arrays, tables, time series and Simulink's logs."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from softtwin.checks import Array
from softtwin.data.readers.arrays import leave_out, needed, seconds_of, table_of
from softtwin.data.readers.elements import joined_elements
from softtwin.data.readers.streams import Wanted
from softtwin.data.readers.table import Column, Table
from softtwin.errors import MissingExtraError
from softtwin.units import Unit

_FEW_RECORDS = 50
"""The elements of a longer struct array or cell array, if each holds a few numbers, are only listed as samples."""
_SHORT = 16
"""The most numbers in a field that can be one sample."""
_log = logging.getLogger("softtwin")


def read_matlab(path: Path, take: int | None, wanted: Wanted) -> Table:
    """Read a MAT-file of any version. A variable that cannot be read is an error only if it is wanted."""
    sizes, load = _library(path)
    walk, arrays = _Walk(wanted, str(path)), []
    names = needed(sizes, wanted, str(path))
    try:
        variables = load(list(names))
    except Exception:  # One variable is at fault, so they are read one by one below.
        variables = {}
    for name in names:
        try:
            arrays += list(walk.arrays(name, variables.pop(name) if name in variables else load([name])[name]))
        except Exception as error:
            leave_out(name, str(error) or type(error).__name__, wanted, str(path))
    return joined_elements(arrays, take, wanted, str(path)) or table_of(arrays, take, wanted, str(path))


def _library(path: Path) -> tuple[dict[str, int], Callable[[list[str]], dict[str, Any]]]:
    """The size of each variable, and a function that loads some of them.

    mat-io reads everything, but has wheels only for the common computers. Without it, SciPy and h5py read the arrays.
    """
    from scipy import io

    with path.open("rb") as file:
        has_header = file.read(6) == b"MATLAB"
    sizes, is_hdf5 = {}, h5py.is_hdf5(path)
    if is_hdf5:  # Version 7.3. Names that start with "#" hold what the variables refer to.
        with h5py.File(path, "r") as file:
            sizes = {name: getattr(item, "size", 0) for name, item in file.items() if not name.startswith("#")}
            has_header &= all("MATLAB_class" in file[name].attrs for name in sizes)
            if any(name.isdigit() for name in file.get("#sigstream#", ())):
                _log.warning(
                    "%s: signals that Simulink streamed to the file are left out. Load and save them in MATLAB", path
                )
    if has_header and find_spec("matio"):
        import matio

        sizes = (
            sizes if is_hdf5 else {name: math.prod(map(int, shape)) for name, (shape, _) in matio.whosmat(path).items()}
        )
        return sizes, lambda names: matio.load_from_mat(path, variable_names=names, add_table_attrs=True)
    if not is_hdf5:
        variables = {name: value for name, value in io.loadmat(path).items() if not name.startswith("__")}
        if "None" in variables:  # SciPy gives an object no name, but keeps the name as the object's first field.
            opaque = variables.pop("None")
            variables[opaque.flat[0][0].decode()] = opaque
        return dict.fromkeys(variables, 0), lambda names: {name: variables[name] for name in names}

    def unpack(item: Any) -> Any:
        if item.attrs.get("MATLAB_object_decode"):
            raise MissingExtraError("Reading MATLAB's objects", "matlab")
        if isinstance(item, h5py.Group):
            return {name: unpack(part) for name, part in item.items()}
        if h5py.check_ref_dtype(item.dtype):
            return np.frompyfunc(lambda reference: unpack(item.file[reference]), 1, 1)(item[()].T)
        return None if item.attrs.get("MATLAB_empty") or item.attrs.get("MATLAB_class") == b"char" else item[()].T

    def load(names: list[str]) -> dict[str, Any]:
        with h5py.File(path, "r") as file:
            return {name: unpack(file[name]) for name in names}

    return sizes, load


class _Walk:
    """A walk through nested variables, which names each array of numbers by the path to it."""

    def __init__(self, wanted: Wanted, source: str) -> None:
        self.wanted, self.source = wanted, source
        self.objects: set[int] = set()
        """The objects on the path so far. Handle objects can refer to one another."""

    def arrays(self, name: str, value: Any) -> Iterator[Column]:
        import pandas as pd
        from scipy.io.matlab import MatlabOpaque
        from scipy.sparse import issparse

        if isinstance(value, MatlabOpaque):
            raise MissingExtraError("Reading MATLAB's tables and objects", "matlab")
        if isinstance(value, pd.DataFrame):
            yield from self._table(name, value)
        elif isinstance(value, Mapping):
            yield from self._struct(name, value)
        elif isinstance(getattr(value, "properties", None), dict):
            if id(value) not in self.objects:
                self.objects.add(id(value))
                yield from self._object(name, value.classname, value.properties)
                self.objects.remove(id(value))
        elif issparse(value):
            yield from [Column(name, value.toarray())] if self.wanted.under(name) else []
        elif not isinstance(value, np.ndarray | np.generic) or type(value).__name__ == "MatlabFunction":
            return
        elif value.dtype.names or value.dtype == object:
            yield from self._elements(name, np.asarray(value))
        elif value.dtype.kind in "mM":
            yield Column(name, seconds_of(value), "s")
        elif value.dtype.kind in "fiub":
            yield Column(name, np.asarray(value))

    def _elements(self, name: str, array: Any) -> Iterator[Column]:
        """Walk a struct array or a cell array. Elements that each hold one sample also form columns together."""
        fields = array.dtype.names
        array = np.atleast_1d(array.squeeze())
        parts = {f"{name}.{field}": array[field] for field in fields} if fields else {name: array}
        samples = {label: _stacked(part) for label, part in parts.items() if array.size > 1}
        yield from (Column(label, cells) for label, cells in samples.items() if cells is not None)
        if any(cells is not None for cells in samples.values()) and not fields and array.flat[0].size == 1:
            return  # A cell array of numbers is a matrix.
        for index in np.ndindex(array.shape):
            label = ".".join([name, *map(str, index)])
            if array.size == 1 and not self.wanted.under(label) and (fields or self.wanted.under(name)):
                label = name
            element = {field: array[index][field] for field in fields} if fields else array[index]
            if array.size > _FEW_RECORDS and not self.wanted.under(label):
                if not fields and samples[name] is not None:
                    return
                if fields:
                    element = {field: element[field] for field in fields if samples[f"{name}.{field}"] is None}
            if fields or samples.get(name) is None or not self.wanted.under(name) or self._goes_below(label):
                yield from self.arrays(label, element)

    def _goes_below(self, label: str) -> bool:
        return any(len(name) > len(label) for name in self.wanted.under(label))

    def _struct(self, name: str, fields: Mapping[Any, Any]) -> Iterator[Column]:
        arrays = (array for field, value in fields.items() for array in self.arrays(f"{name}.{field}", value))
        if {"time", "signals"} <= set(fields) and np.size(fields["time"]) > 1:  # Simulink's "structure with time".
            return _timed(arrays, np.ravel(fields["time"]).astype(float), f"{name}.time")
        return arrays

    def _table(self, name: str, table: Any) -> Iterator[Column]:
        units = table.attrs.get("VariableUnits") or table.attrs.get("varUnits") or []
        units = units if len(units) == table.shape[1] else [""] * table.shape[1]
        arrays = [
            replace(array, unit=array.unit or str(unit) or None)
            for label, unit in zip(table.columns, units, strict=True)
            for array in self.arrays(f"{name}.{label}", table[label].to_numpy())
        ]
        if table.index.dtype.kind not in "mM":
            return iter(arrays)
        clock = Column(f"{name}.{table.index.name or 'Time'}", seconds_of(table.index.values), "s")
        return _timed(iter([clock, *arrays]), clock.cells, clock.name)

    def _object(self, name: str, kind: str, properties: dict[str, Any]) -> Iterator[Column]:
        if kind == "timeseries":
            yield from self._series(name, properties)
        elif kind == "Simulink.SimulationOutput":
            yield from self.arrays(name, properties.get("Data"))
        elif kind == "Simulink.SimulationData.Dataset":
            for index, signal in enumerate(self._signals(properties)):
                label = f"{name}.{_text(signal.properties.get('Name')) or index}"
                label = f"{name}.{index}" if self.wanted.under(f"{name}.{index}") else label
                yield from self.arrays(label, signal.properties.get("Values", signal))
        elif self.wanted.under(name):
            yield from self._struct(name, properties)
        else:
            leave_out(name, f"it is an object of the class {kind}", self.wanted, self.source)

    def _signals(self, value: Any) -> Iterator[Any]:
        """The elements of a Dataset, which each release of Simulink wraps in its own way."""
        if isinstance(properties := getattr(value, "properties", None), dict):
            is_signal = "Values" in properties or value.classname == "timeseries"
            yield from [value] if is_signal else self._signals(properties)
        elif isinstance(value, dict):
            yield from (signal for part in value.values() for signal in self._signals(part))
        elif isinstance(value, np.ndarray) and value.dtype.hasobject:
            for part in (value[field] for field in value.dtype.names) if value.dtype.names else value.flat:
                yield from self._signals(part)

    def _series(self, name: str, properties: dict[str, Any]) -> Iterator[Column]:
        about = properties["TimeInfo"].properties
        times = [each for each in (about.get("Time_"), properties.get("Time_")) if each is not None and each.size]
        if not times and not np.size(about.get("Increment_", ())):
            return
        if not times:  # Even times are stored as a start and a step.
            times = [about["Start_"].item() + about["Increment_"].item() * np.arange(about["Length"].item())]
        time = np.ravel(times[0]) * Unit("s").parse(f"1 {_text(about.get('Units')) or 's'}")
        unit = getattr(properties.get("DataInfo"), "properties", {}).get("Units")
        unit = _text(getattr(unit, "properties", {}).get("Name", unit)) or None
        stored = getattr(properties.get("Storage_"), "properties", {})  # Simulink's To File block keeps them here.
        values = stored.get("Data", properties.get("Data_"))
        data = (replace(each, unit=unit) for each in self.arrays(f"{name}.Data", values))
        yield from _timed(iter([Column(f"{name}.Time", time, "s"), *data]), time, f"{name}.Time")


def _timed(arrays: Iterator[Column], time: Array, clock: str) -> Iterator[Column]:
    """Give a log's clock to those of its arrays that have a sample for each time, if the times are in order."""
    in_order = len(time) > 1 and (np.diff(time) >= 0).all()
    for array in arrays:
        array = replace(array, unit="s") if array.name == clock else array
        yield replace(array, time=time) if in_order and len(time) in array.cells.shape else array


def _stacked(cells: Any) -> Array | None:
    """The elements as one array if they are equally few numbers each, or None. An empty element is a missing sample."""
    if not all(isinstance(cell, np.ndarray) and cell.dtype.kind in "fiub" for cell in cells.flat):
        return None
    sizes = {cell.size for cell in cells.flat} - {0}
    if len(sizes) != 1 or (size := sizes.pop()) > min(_SHORT, max(1, cells.size)) or (size > 1 and cells.ndim > 1):
        return None
    stack = np.array([cell.ravel() if cell.size else np.full(size, np.nan) for cell in cells.flat], float)
    return stack.reshape(cells.shape) if size == 1 else stack


def _text(value: Any) -> str:
    return str(value.flat[0]) if isinstance(value, np.ndarray) and value.size and value.dtype.kind in "UT" else ""
