"""Exporting a recording as a CSV table that spreadsheets can open and softtwin can read back."""

import json
import math
import re

import numpy as np

from softtwin.data.layouts import channels_of
from softtwin.data.recording import Recording
from softtwin.files import FilePath, atomic, protects_inputs
from softtwin.units import SHOWN

_BLOCK_ROWS = 20_000


@protects_inputs
def export_csv(path: FilePath, out: FilePath, overwrite: bool = False) -> list[str]:
    """Write every channel except the images as CSV, in s, kPa, degrees, mm and g. Return the column labels."""
    import pandas as pd  # It is slow to import, and `as_text` does not need it.

    with Recording(path) as recording, atomic(out, overwrite) as draft:
        names = [name for name in recording.units if recording[name].ndim <= 3 and name != "images"]
        shown = {name: SHOWN.get(recording.units[name], (recording.units[name], 1.0)) for name in names}
        header = [as_text(f"{label} [{shown[name][0]}]") for name in names for label in _labels(recording, name)]
        with draft.open("w", encoding="utf-8", newline="") as file:
            pd.DataFrame(columns=header).to_csv(file, index=False)
            for start in range(0, len(recording), _BLOCK_ROWS):
                stop = min(start + _BLOCK_ROWS, len(recording))
                parts = [recording[name][start:stop].reshape(stop - start, -1) * shown[name][1] for name in names]
                pd.DataFrame(np.hstack(parts)).to_csv(file, header=False, index=False, float_format="%.12g")
    return header


def _labels(recording: Recording, name: str) -> list[str]:
    channels, shape = channels_of(recording.header.robot), recording[name].shape[1:]
    if name in channels and len(channels[name].columns) >= math.prod(shape):
        return list(channels[name].columns[: math.prod(shape)])
    if name == "markers" and "marker_names" in recording.header.notes:
        markers = json.loads(str(recording.header.notes["marker_names"]))
        if "body_markers" in recording:  # Their columns are marker1_x and so on, and "Marker1 X" reads the same.
            markers = [re.sub(r"(?i)^(?=marker\d+$)", "raw ", marker) for marker in markers]
        return [f"{marker} {axis}" for marker in markers for axis in "XYZ"]
    if name == "orientations" and "body_names" in recording.header.notes:
        return [f"{body} Q{axis}" for body in json.loads(str(recording.header.notes["body_names"])) for axis in "XYZW"]
    if name == "body_markers":
        return [f"marker{index + 1}_{axis}" for index in range(shape[0]) for axis in "xyz"]
    return [".".join([name, *map(str, index)]) for index in np.ndindex(shape)]


def as_text(label: str) -> str:
    """Quote a label that a spreadsheet would otherwise run as a formula."""
    return f"'{label}" if label.lstrip().startswith(("=", "+", "-", "@")) else label
