"""A twin as a plain MuJoCo model, which runs without softtwin."""

from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np

from softtwin.compiled import on_arrays
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath, atomic, check_free, protects_inputs
from softtwin.parameters import Parameters
from softtwin.physics.material import Material, secant_change
from softtwin.registry import find_robot
from softtwin.rig import MAX_CONTROL_RATE
from softtwin.sim.catalog import twin_from
from softtwin.sim.mujoco.rig import Chambers, rig_class
from softtwin.sim.mujoco.scene import compiled
from softtwin.sim.twin import Twin

_FRICTION = 1.0, 0.005, 0.0001
"""The friction of the robot's surface. It is MuJoCo's default, and is assumed."""
_SOLREF = 0.004, 1.0
"""The firmness of its contacts, in the form that MuJoCo keeps stable at any time step."""
_LONGEST_FILLING = 10.0
"""The seconds for which the twin's chambers are filled to measure their lag."""


class Exported(NamedTuple):
    """What `export_mjcf` has written."""

    joints: int
    controls: tuple[str, ...]
    """The names of the actuators, whose controls are pressure setpoints in Pa gauge."""
    left_out: tuple[str, ...]
    """What this twin has, and the plain model lacks."""


@protects_inputs
def export_mjcf(
    twin: Parameters | FilePath, out: FilePath, links: int | None = None, overwrite: bool = False
) -> Exported:
    """Write a twin as MJCF. Attach its body "base" to your own scene; in that body's parent frame, z is up.

    Args:
        twin: a twin, its file, or a `Beam`, an `Arm` or a `Trunk`.
        links: the number of elements in a beam, or in each segment of a trunk. The default follows from the robot.
    """
    whole = twin_from(twin)
    if Path(out).suffix.lower() != ".xml":
        raise InvalidValueError(f"a MuJoCo model is written to a file that ends in .xml, not to {out}")
    check_free(out, overwrite)
    kind = rig_class(whole)
    spec = mujoco.MjSpec()  # Any other option than gravity would conflict with those of the user's scene.
    spec.modelname, spec.option.gravity = whole.robot, (0.0, 0.0, -kind.gravity_of(whole))
    chambers = kind.add_chambers(spec, kind.build(spec.worldbody.add_body(name="base"), whole, links), whole)
    for geom in spec.geoms:
        geom.friction, geom.solref = _FRICTION, _SOLREF

    air, names = whole.pneumatics, find_robot(whole.robot).chamber_names(len(chambers.motors))
    highest = whole.usable_pressure
    (gain, misfit), lag = _straight_line(chambers, highest), _filling_time(whole, highest)
    for motor, name in zip(chambers.motors, names, strict=True):
        motor.name, motor.ctrlrange, motor.gainprm = name, (air.min_pressure, highest), gain * motor.gainprm
        motor.dyntype, motor.dynprm[0] = mujoco.mjtDyn.mjDYN_FILTEREXACT, lag

    left_out = _left_out(whole, chambers.material, misfit, lag)
    head = f"The {whole.robot} robot, from softtwin. The controls are pressures in Pa gauge. This model leaves out:"
    spec.comment = "\n    ".join([head, *left_out])
    model = compiled(spec)
    with atomic(out, overwrite) as draft:
        draft.write_text(spec.to_xml(), encoding="utf-8")
    return Exported(model.njnt, names, left_out)


def _straight_line(chambers: Chambers, highest: float) -> tuple[float, float]:
    """The gain with which an ideal material best follows the unloaded robot's bend up to the `highest` pressure.

    The second number is the largest difference that remains, as a share of the largest bend.
    """
    material, pressures = chambers.material, np.linspace(0, highest, 50)
    scale = chambers.bend_per_pressure or 1e-30
    loads = scale * material.effective(pressures)
    strains = abs(loads).max() * np.geomspace(1e-5, 1e5, 4000)
    resisted = strains * (1 + on_arrays(secant_change)(material, strains))
    bends = np.sign(loads) * np.interp(abs(loads), np.r_[0, resisted], np.r_[0, strains]) / scale
    gain = bends @ pressures / (pressures @ pressures)
    return float(gain), float(abs(gain * pressures - bends).max() / abs(bends).max())


def _filling_time(twin: Twin, highest: float) -> float:
    """The time constant in s of the lag that best follows the twin's pressures after a step to half of `highest`."""
    rig = twin.rig(control_rate=MAX_CONTROL_RATE)
    rig.reset(0)
    setpoints, pressures = np.full((1, rig.chambers), highest / 2), [0.0]
    for _ in range(round(_LONGEST_FILLING * MAX_CONTROL_RATE)):
        rig.step(setpoints)
        pressures.append(rig.true_state().pressures.mean())
    share = np.array(pressures) / max(np.mean(pressures[len(pressures) // 2 :]), 1e-30)
    return rig.spec.dt * max(float(np.trapezoid(1 - share[: np.argmax(share >= 0.98) + 1])), 0.1)


def _left_out(twin: Twin, material: Material, misfit: float, lag: float) -> tuple[str, ...]:
    fitted = [getattr(part, "residual", None) for part in _parts(twin)]
    found = {
        f"the valves and the gas: each pressure follows its control with a lag of {1e3 * lag:.0f} ms": True,
        f"the material's nonlinearity: a straight line is up to {misfit:.1%} of the largest bend off": misfit > 5e-4,
        "creep": material.creep or material.slow_creep,
        "hysteresis": material.hysteresis or material.second_hysteresis or material.friction,
        "the calibration's residual terms": twin.learned or any(_is_set(each) for each in fitted),
        "the sensors, with their noise, delay, zero and gain": True,
    }
    return tuple(text for text, present in found.items() if present)


def _parts(parameters: Parameters) -> list[Parameters]:
    """These parameters, and all those within them."""
    values = [each for _, value in parameters for each in (value if isinstance(value, tuple) else (value,))]
    return [parameters, *(part for value in values if isinstance(value, Parameters) for part in _parts(value))]


def _is_set(residual: object) -> bool:
    if isinstance(residual, Parameters):
        return residual != type(residual)()
    return isinstance(residual, tuple) and any(residual)
