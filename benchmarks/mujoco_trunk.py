"""The trunk in MuJoCo, as a chain in its most accurate form."""

import mujoco
import numpy as np

from benchmarks.peers import joint_paths, options
from benchmarks.sweep import Setting
from tests.trunk_references import chamber_loads, section


class MujocoTrunk:
    """Three hinges and a slider at the middle of each element.

    The joints' order is reversed in every other element, which makes the chain accurate to second order in space.
    A coarse chain is more accurate with the slider always last, and gets that.
    `links` is for each segment.
    """

    def __init__(self, trunk, payload, links, step, integrator="Euler"):
        reverse = (3, 2, 1, 0) if links > 10 else (2, 1, 0, 3)
        self.length, self.links = trunk.length, []
        tendons, pieces = "", [[]]
        for number, segment in enumerate(trunk.segments):
            element, joints = segment.length / links, []
            for middle in (np.arange(links) + 0.5) / links:
                stiffness, leverage, _, _ = section(segment, middle)
                joints.append((len(self.links), leverage))
                self.links.append(stiffness / element)
                for half in (-0.25, 0.25):
                    _, _, density, radius = section(segment, middle + half / links)
                    pieces[-1].append((element / 2, density * element / 2, radius))
                    pieces += [[]] * (half < 0)
            pieces[-1].append((segment.connector_length, segment.connector_mass, segment.radius * segment.taper))
            for chamber, loads in enumerate(chamber_loads(segment)):
                terms = "".join(
                    f'<joint joint="j{link}_{axis}" coef="{loads[axis] * leverage[axis]}"/>'
                    for link, leverage in joints
                    for axis in np.flatnonzero(loads)
                )
                tendons += f'<fixed name="c{number}_{chamber}">{terms}</fixed>'
        pieces[-1].append((0.0, payload, 0.0))

        self.surfaces = [
            (_span(each), np.average([r for *_, r in each], weights=[s for s, *_ in each])) for each in pieces[1:]
        ]
        """The length and the mean radius of each link."""
        bodies = f'<site name="tip" pos="0 0 {_span(pieces[-1])}"/>'
        for link in reversed(range(len(self.links))):
            joints = "".join(
                f'<joint name="j{link}_{axis}" type="{"slide" if axis == 3 else "hinge"}" '
                f'axis="{_text(np.eye(3)[min(axis, 2)])}" stiffness="{self.links[link][axis]}" '
                f'damping="{self.links[link][axis] * trunk.damping_time}"/>'
                for axis in (reverse if link % 2 else (0, 1, 2, 3))
            )
            bodies = f'<body pos="0 0 {_span(pieces[link])}">{joints}{_inertial(pieces[link + 1])}{bodies}</body>'
        motors = "".join(
            f'<motor tendon="c{number}_{chamber}"/>'
            for number, segment in enumerate(trunk.segments)
            for chamber in range(len(segment.chamber_angles))
        )
        self.xml = f"""<mujoco>{options(Setting(integrator, links, step), trunk.gravity)}
            <worldbody>{bodies}</worldbody><tendon>{tendons}</tendon><actuator>{motors}</actuator></mujoco>"""
        self.model = mujoco.MjModel.from_xml_string(self.xml)
        self.data = mujoco.MjData(self.model)

    def tips(self, pressure, dt):
        """The tip after each `dt`, over L, for pressures of shape (T, B, chambers). The steps all run in C."""
        joints = joint_paths(self.model, self.data, pressure, dt)
        tips = np.empty((*pressure.shape[:2], 3))
        for sample, trunk in np.ndindex(pressure.shape[:2]):
            self.data.qpos = joints[sample, trunk]
            mujoco.mj_kinematics(self.model, self.data)
            tips[sample, trunk] = self.data.site_xpos[0]
        return tips / self.length


def _text(values):
    return " ".join(map(str, values))


def _span(pieces):
    return sum(length for length, _, _ in pieces)


def _inertial(pieces):
    """Of a row of cylinders, each a length, a mass and a radius."""
    length, mass, radius = np.transpose(pieces)
    middle = length.cumsum() - length / 2
    centre = mass @ middle / mass.sum()
    across = mass @ ((middle - centre) ** 2 + length**2 / 12 + radius**2 / 4)
    return f'<inertial pos="0 0 {centre}" mass="{mass.sum()}" diaginertia="{across} {across} {mass @ radius**2 / 2}"/>'
