"""The command that tests a gripper's grasp."""

from pathlib import Path
from typing import Any

import click

from softtwin.cli.common import PATH, emit, given, json_option
from softtwin.cli.values import LENGTH, MASS, PRESSURE


@click.command()
@click.argument("twin", type=PATH, required=False)
@click.option("--pressure", type=PRESSURE, required=True, help='The pressure in every finger, such as "50 kPa".')
@click.option("--diameter", type=LENGTH, multiple=True, help='The size of an object, such as "80 mm". Repeat it.')
@click.option("--mass", type=MASS, multiple=True, help='The mass of an object, such as "50 g". Repeat it.')
@click.option("--friction", type=float, help="The friction between the fingers and the object.  [default: 0.6]")
@click.option("--shape", help="sphere, cylinder, cube or bar.  [default: sphere; bar for two fingers]")
@click.option("--depth", type=LENGTH, help="From the palm to the object's centre.  [default: 0.9 finger lengths]")
@json_option
def grasp(
    twin: Path | None, diameter: tuple[float, ...], mass: tuple[float, ...], as_json: bool, **options: Any
) -> None:
    """Print which objects a gripper holds at a pressure, and their pull-out forces.

    TWIN is the file of a gripper, or of an actuator that stands for a gripper of three. Without --diameter or --mass,
    it tries a range that suits the gripper.

    Example: softtwin grasp --pressure "50 kPa" --diameter "80 mm" --mass "50 g"
    """
    import numpy as np

    from softtwin.lab.reports.html import Table
    from softtwin.robots.gripper.grasping.holding import grasp

    sizes = (np.array(diameter)[:, None] if mass else diameter) if diameter else None
    found = grasp(twin or "mujoco", diameter=sizes, mass=mass or None, **given(options))
    names = "diameter", "mass", "fits", "held", "pull_out_force", "squeeze"
    # A range of diameters that was not given comes as the last axis.
    diameters, masses, fits, held, forces, squeezes = (
        getattr(found, name).T if mass and not diameter else getattr(found, name) for name in names
    )
    rows = [
        [
            f"{1e3 * size:.3g} mm",
            f"{force:.3g} N",
            f"{squeeze:.3g} N",
            *np.where(kept, "held", "-" if fit else "too big"),
        ]
        for size, force, squeeze, fit, kept in zip(
            diameters[:, 0], forces[:, 0], squeezes[:, 0], fits[:, 0], held, strict=True
        )
    ]
    table = Table(["Diameter", "Pull-out force", "Squeeze", *(f"{1e3 * each:.4g} g" for each in masses[0])], rows)
    result = {"diameters_mm": 1e3 * diameters[:, 0], "masses_g": 1e3 * masses[0], "fits": fits[:, 0], "held": held}
    result |= {"pull_out_forces_n": forces[:, 0], "squeezes_n": squeezes[:, 0]}
    note = "An object is held if it stays while its support is taken away and the palm is shaken (simulated)."
    emit({name: values.tolist() for name, values in result.items()}, f"{table.text()}\n{note}", as_json)


COMMANDS = [grasp]
