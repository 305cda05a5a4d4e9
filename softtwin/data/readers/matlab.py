"""Reading the variables of a MATLAB file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py


def matlab_variables(path: Path) -> Mapping[str, Any]:
    from scipy.io import loadmat

    def unpack(group: h5py.Group) -> dict[str, Any]:
        return {name: unpack(item) if isinstance(item, h5py.Group) else item[()].T for name, item in group.items()}

    if not h5py.is_hdf5(path):
        return dict(loadmat(path, simplify_cells=True))
    with h5py.File(path, "r") as file:  # Version 7.3.
        return unpack(file)
