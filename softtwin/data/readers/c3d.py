"""Reading the markers and analog channels of a C3D file."""

from pathlib import Path

import numpy as np

from softtwin.data.readers.table import Column, Table


def read_c3d(path: Path) -> Table:
    import c3d

    with path.open("rb") as file:
        reader = c3d.Reader(file)
        _, points, analog = map(np.array, zip(*reader.read_frames(), strict=True))
    unit = reader.get("POINT:UNITS")
    positions = np.where(points[..., 3:4] < 0, np.nan, points[..., :3])
    columns = [
        Column(f"{label.strip()} {axis}", positions[:, index, k], unit.string_value.strip() if unit else None)
        for index, label in enumerate(reader.point_labels[: points.shape[1]])
        for k, axis in enumerate("XYZ")
    ]
    if analog.size:  # Each frame has several analog samples.
        labels = reader.analog_labels[: analog.shape[1]]
        columns += [Column(label.strip(), analog[:, index].mean(axis=-1)) for index, label in enumerate(labels)]
    return Table(str(path), columns, float(reader.point_rate))
