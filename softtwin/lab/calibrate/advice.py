"""Saying in plain words what the data of a calibration leave open, and which measurement would settle it."""

import re
from collections.abc import Iterable, Mapping

from softtwin.lab.calibrate.estimation.intervals import Estimate
from softtwin.lab.calibrate.parameter_paths import key_of

_SIZE = "measure the robot's length and mass, note its mounting and give them with --start, or hang a known weight"
_REMEDIES = {
    r"length|mass|gyration|base_angle|gravity|axial_stiffness": _SIZE,
    r"rest_|sensor\.(offset|gain)|direction_offset": (
        "hang a known weight, or measure the sensor's offset at a known pose, write it in the start's [pose_sensor] "
        "table and add --freeze offset"
    ),
    r"calibration\.": "record the positions over a wider range of bends",
    r"creep": "hold a pressure for a minute",
    r"hysteresis|friction": "record slow cycles of several sizes",
    r"quadratic|cubic|quartic|final_stiffness|transition|droop|coupling|residual": "record a wider range of pressures",
    r"leak": "shut off the air and record the pressure's fall",
    r"pneumatics\.(?!chamber\.tube_lag)": "record large, quick steps of the setpoints at a higher sample rate",
    r"stiffness": "hang a known weight, or record the robot ringing after a quick step",
    r"damping|delay|tube_lag": "record quick steps or a sweep through the resonance, as `softtwin excite` does",
    r"per_pressure|angles": "record a wider range of each chamber's pressure",
    r"": "record larger and quicker motions, as `softtwin excite` does",
}
"""For the first pattern that a parameter's path matches, the measurement that shows the parameter."""
_NAMES = {
    "offset": "sensor's zero",
    "gain": "sensor's gain",
    "delay": "sensor's delay",
    "base_angle": "mounting",
    "quadratic": "pressure law",
    "cubic": "pressure law",
    "quartic": "pressure law",
    "volume": "chamber's volume",
}


def open_questions(estimates: Mapping[str, Estimate], loaded: bool) -> list[str]:
    """A few sentences for each missing measurement: what was held for the lack of it, and what depends on that.

    `loaded` says that the data have several payloads already.
    """
    held: dict[str, list[str]] = {}
    for name in (name for name, each in estimates.items() if each.held):
        held.setdefault(_remedy(name), []).append(name)
    sentences, explained = [], set()
    for remedy in sorted(held, key=list(_REMEDIES.values()).index):
        names = held[remedy]
        dependent = [name for name, each in estimates.items() if set(each.depends_on) & set(names)]
        text = f"The data do not show {_listed(names)}, so the starting or assumed values were kept."
        is_assumption = remedy in list(_REMEDIES.values())[:2]  # Other held values matter too little to be blamed.
        if dependent := [name for name in dependent if is_assumption and name not in explained]:
            text += f" That also leaves {_listed(dependent)} undetermined."
        sentences.append(f"{text} To settle this, {remedy}.")
        explained.update(dependent)
    rough: dict[str, list[str]] = {}
    for name, each in estimates.items():
        if not (each.determined or each.held or name in explained):
            rough.setdefault(_remedy(name), []).append(name)
    sentences += [
        f"The data show {_listed(names)} only roughly. If you have not yet, {remedy}."
        for remedy, names in rough.items()
    ]
    return [each.replace("hang a known weight", "add heavier weights") for each in sentences] if loaded else sentences


def _remedy(name: str) -> str:
    return next(remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, name))


def _listed(names: Iterable[str]) -> str:
    """The parameters in words, with each kind named once."""
    words = []
    for name in names:
        group, _, leaf = key_of(name).rpartition(".")
        word = _NAMES.get(leaf, leaf) if leaf != "gain" or group == "pose_sensor" else leaf
        word = "coupling terms" if "residual" in name else f"valve's {word}" if group.endswith("valve") else word
        words.append(f"the {word.replace('_', ' ')}")
    *first, last = dict.fromkeys(words)
    return f"{', '.join(first)} and {last}" if first else last
