"""Immutable, validated parameters that are read from and written to TOML files with units."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import pydantic
import tomlkit
from pydantic import Field
from pydantic.fields import FieldInfo

from softtwin.errors import FileError, InvalidValueError, unknown
from softtwin.files import FilePath, atomic
from softtwin.files.inputs import MAX_TOML_BYTES
from softtwin.units import Unit

FORMAT_VERSION = 1

Length = Annotated[float, Unit("m", "mm"), Field(gt=0)]
"""A length above zero, in m. Files show it in mm."""
Mass = Annotated[float, Unit("kg", "g"), Field(ge=0)]
"""A mass in kg. Files show it in g."""
Duration = Annotated[float, Unit("s", "ms"), Field(ge=0)]
"""A time in s. Files show it in ms."""
Angle = Annotated[float, Unit("rad", "deg")]
"""An angle in rad. Files show it in degrees."""
Pressure = Annotated[float, Unit("Pa", "kPa"), Field(ge=0)]
"""A gauge pressure of zero or more, in Pa. Files show it in kPa."""


class Parameters(pydantic.BaseModel):
    """An immutable group of parameters, validated on construction.

    In Python, a field with a unit takes an SI float or text such as "150 mm". In a file it takes only the text.
    """

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    def __init__(self, **values: Any) -> None:
        fields = type(self).model_fields
        for name in values:
            if name not in fields:
                raise unknown(f"{type(self).__name__} key", name, fields)
        values = {name: _in_si(name, value, unit_of(fields[name])) for name, value in values.items()}
        try:
            super().__init__(**values)
        except pydantic.ValidationError as error:
            raise InvalidValueError(_explain(error)) from None

    def __setattr__(self, name: str, value: Any) -> None:
        raise _FrozenError(f"{type(self).__name__} is immutable: use replace({name}=...) for a changed copy")

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with `changes`. A dict changes part of a nested group: `beam={"length": 0.1}`."""
        values = dict(self)
        for name, change in changes.items():
            group = values.get(name)
            if isinstance(group, Parameters) and isinstance(change, Mapping) and _same_kind(group, change):
                try:
                    change = group.replace(**change)
                except InvalidValueError as error:
                    raise InvalidValueError(f"{name}: {error}") from None
            values[name] = change
        return type(self)(**values)

    def to_toml(self) -> str:
        """The text of a TOML file, with a unit and a comment on each value."""
        document = tomlkit.document()
        document.add("format", tomlkit.item(FORMAT_VERSION))
        _fill(document, self)
        return tomlkit.dumps(document)

    def save(self, path: FilePath, overwrite: bool = False) -> None:
        """Write a TOML file."""
        with atomic(path, overwrite) as draft:
            draft.write_text(self.to_toml(), encoding="utf-8")

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a TOML file. Keys that it leaves out keep their defaults."""
        return cls.from_table(read_toml(path), source=path)

    @classmethod
    def from_table(cls, table: Mapping[str, Any], source: object) -> Self:
        """Build parameters from parsed TOML. Error messages name `source`."""
        values = dict(table)
        try:
            if (version := values.pop("format", FORMAT_VERSION)) != FORMAT_VERSION:
                raise InvalidValueError(f"its format is {version!r}; this softtwin reads {FORMAT_VERSION}")
            return cls._from_values(_mark_unitless(values))
        except InvalidValueError as error:
            raise InvalidValueError(f"{source}: {error}") from None

    @classmethod
    def _from_values(cls, values: dict[str, Any]) -> Self:
        """Build parameters from a file's values, in which a bare number has no unit."""
        return cls().replace(**values)


def read_toml(path: FilePath) -> dict[str, Any]:
    """Read a TOML file as a dictionary."""
    try:
        if Path(path).stat().st_size > MAX_TOML_BYTES:
            raise InvalidValueError(f"{path} is larger than the {MAX_TOML_BYTES >> 20} MiB limit for TOML")
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InvalidValueError(f"{path} is not TOML in UTF-8: {error}") from None


class _FrozenError(InvalidValueError, AttributeError):
    pass


class _Unitless(float):
    """A number that a file gave without a unit."""


def _mark_unitless(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _mark_unitless(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_mark_unitless(item) for item in value]
    return _Unitless(value) if type(value) in (int, float) else value


def unit_of(field: FieldInfo) -> Unit | None:
    """The unit that a field of `Parameters` is annotated with, if any."""
    return next((item for item in field.metadata if isinstance(item, Unit)), None)


def _in_si(name: str, value: Any, unit: Unit | None) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if unit is None:
        return value
    if isinstance(value, list | tuple):
        return tuple(_in_si(name, item, unit) for item in value)
    if isinstance(value, bool) or (isinstance(value, _Unitless) and value != 0):
        raise InvalidValueError(f'{name} = {value} has no unit: write it like "1.5 {unit.shown or unit.si}"')
    try:
        return unit.parse(value) if isinstance(value, str) else value
    except InvalidValueError as error:
        raise InvalidValueError(f"{name}: {error}") from None


def _same_kind(group: Parameters, change: Mapping[str, Any]) -> bool:
    kind = getattr(group, "kind", None)
    return kind is None or change.get("kind", kind) == kind


def _explain(error: pydantic.ValidationError) -> str:
    first = error.errors()[0]
    path = ".".join(str(part) for part in first["loc"])
    if first["type"] == "missing":
        return f"{path} is missing"
    if first["type"] == "value_error":
        cause = str(first["ctx"]["error"])
        return f"{path}: {cause}" if path else cause
    return f"{path} {first['msg'].removeprefix('Input ')}, got {first['input']!r}"


def _fill(table: Any, group: Parameters) -> None:
    for name, value in sorted(group, key=lambda item: isinstance(item[1], Parameters) or _are_groups(item[1])):
        field = type(group).model_fields[name]
        if value is None:
            continue
        if _are_groups(value):
            table.add(name, tomlkit.aot())
            for member in value:
                table[name].append(tomlkit.table())
                _fill(table[name][-1], member)
            continue
        item: Any
        if isinstance(value, Parameters):
            item = tomlkit.table()
            _fill(item, value)
        else:
            item = tomlkit.item(_formatted(value, unit_of(field)))
        if field.description:
            item.comment(field.description.splitlines()[0])
        table.add(name, item)


def _are_groups(value: Any) -> bool:
    return isinstance(value, tuple) and any(isinstance(item, Parameters) for item in value)


def _formatted(value: Any, unit: Unit | None) -> Any:
    if isinstance(value, tuple):
        return [_formatted(item, unit) for item in value]
    return unit.format(value) if unit else value
