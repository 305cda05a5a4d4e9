"""The built-in controllers on solenoid valves and a pump."""

import pytest

from softtwin import run
from softtwin.sim import ArmTwin, BendTwin, TrunkTwin

ROBOTS = {"BendTrack": (BendTwin(), 1, 1), "ArmTrack": (ArmTwin(), 12, 12), "TrunkTrack": (TrunkTwin(), 2, 6)}
"""For each task, its twin, and the size of its valves and of its pump as multiples of the default."""


@pytest.mark.parametrize(
    ("task", "layout"),
    [
        ("BendTrack", "fill-and-vent"),
        ("BendTrack", "three-way"),
        ("ArmTrack", "three-way"),
        ("TrunkTrack", "fill-and-vent"),
    ],
)
@pytest.mark.slow
def test_pi_has_at_most_twice_the_error_that_it_has_on_the_usual_valves(task, layout):
    usual, valves, pump = ROBOTS[task]
    valve = {"kind": "solenoid", "layout": layout, "conductance": 3e-10 * valves}
    cheap = usual.replace(pneumatics={"valve": valve, "pump": {"free_flow": 5e-5 * pump}, "loop": {"tick": 0.005}})
    for controller in "pi", "pi-ff":
        first, second = (next(iter(run(task, controller, twin, 10, envs=4).scores.values())) for twin in (usual, cheap))
        assert second < 2 * first
