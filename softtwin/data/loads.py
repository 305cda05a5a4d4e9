"""The inputs of a trial beside its pressures."""

from softtwin.checks import Array
from softtwin.data.trials import Trial


def loads_of(trial: Trial) -> dict[str, Array]:
    """The payload and, if the trial has one, the mounting's angle, by name. Each has one value for each row."""
    found = {name: getattr(trial, name) for name in ("payload", "base_angle")}
    return {name: values for name, values in found.items() if values is not None}
