"""A recording as CSV: a plain table that spreadsheets open and softtwin reads back."""

import json
import math

import numpy as np
import pandas as pd

from softtwin.data.layouts import channels_of
from softtwin.data.recording import Recording
from softtwin.files import FilePath, atomic, protects_inputs
from softtwin.units import SHOWN

_ROWS_AT_ONCE = 20_000


@protects_inputs
def export_csv(path: FilePath, out: FilePath, overwrite: bool = False) -> list[str]:
    """Write every channel but the images, in s, kPa, degrees, mm and g. Return the header."""
    with Recording(path) as recording, atomic(out, overwrite) as draft:
        names = [name for name in recording.units if recording[name].ndim <= 3 and name != "images"]
        shown = {name: SHOWN.get(recording.units[name], (recording.units[name], 1.0)) for name in names}
        header = [_as_text(f"{label} [{shown[name][0]}]") for name in names for label in _labels(recording, name)]
        with draft.open("w", encoding="utf-8", newline="") as file:
            pd.DataFrame(columns=header).to_csv(file, index=False)
            for start in range(0, len(recording), _ROWS_AT_ONCE):
                stop = min(start + _ROWS_AT_ONCE, len(recording))
                parts = [recording[name][start:stop].reshape(stop - start, -1) * shown[name][1] for name in names]
                pd.DataFrame(np.hstack(parts)).to_csv(file, header=False, index=False, float_format="%.12g")
    return header


def _labels(recording: Recording, name: str) -> list[str]:
    plain, shape = channels_of(recording.header.robot), recording[name].shape[1:]
    if name in plain and len(plain[name].columns) >= math.prod(shape):
        return list(plain[name].columns[: math.prod(shape)])
    if name == "markers" and "marker_names" in recording.header.notes:
        markers = json.loads(str(recording.header.notes["marker_names"]))
        return [f"{marker} {axis}" for marker in markers for axis in "XYZ"]
    return [".".join([name, *map(str, index)]) for index in np.ndindex(shape)]


def _as_text(label: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{label}" if label.lstrip().startswith(("=", "+", "-", "@")) else label
