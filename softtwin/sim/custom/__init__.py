"""The twin of a user's own robot, whose mechanics are a few plain functions."""

import logging
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from softtwin.checks import Array
from softtwin.compiled import Batch
from softtwin.errors import InvalidValueError, SolverError
from softtwin.parameters import Parameters
from softtwin.physics.air.pneumatics import Pneumatics
from softtwin.physics.sensors import PositionSensor
from softtwin.registry import find_robot, is_robot
from softtwin.sim.custom.functions import POSE, VOLUMES, Functions, flattened, parameter_row
from softtwin.sim.custom.motion import MODEL, body_layout
from softtwin.sim.custom.statics import position_jacobian, settle, survey
from softtwin.sim.randomization import Randomization
from softtwin.sim.twin import Twin, TwinRig

_RANDOMISED = ("stiffness", "gain", "damping", "mass")
_log = logging.getLogger("softtwin")


class CustomTwin(Twin):
    """The base class for the twin of your own robot, which gets softtwin's air, sensors and solvers.

    A subclass sets `robot`, adds one field that holds its mechanics' `Parameters`, and defines the static methods
    `acceleration` and `swept_volumes`, and `pose` if the pose is not the position. They are written for one robot, in
    SI units, and are compiled with Numba. Their first argument has the parameters as attributes: numbers as floats,
    and tuples as arrays. Randomisation scales the parameters named `stiffness`, `gain`, `damping` and `mass`.
    """

    pneumatics: Pneumatics = Pneumatics()
    initial_position: ClassVar[tuple[float, ...]] = (0.0,)
    """A value for each coordinate. At a reset, the robot settles from here under its loads."""
    force_size: ClassVar[int | None] = None
    """The number of components in the tip force. The default is that of the pose."""
    _replay: ClassVar[str] = "softtwin.sim.replay.custom:CustomMechanics"

    @staticmethod
    @abstractmethod
    def acceleration(
        parameters: Any, position: Array, velocity: Array, pressures: Array, payload: float, tip_force: Array
    ) -> Array:
        """The acceleration of each coordinate, under gauge pressures in Pa, a payload in kg and a force in N."""

    @staticmethod
    @abstractmethod
    def swept_volumes(parameters: Any, position: Array) -> Array:
        """The volume in m³ that each chamber has gained, beyond `pneumatics.chamber.volume`."""

    @staticmethod
    def pose(parameters: Any, position: Array) -> Array:
        """What the pose sensor measures. The default is the position."""
        return position

    @property
    def body(self) -> Parameters:
        """The parameters of the mechanics: the one group that the subclass adds."""
        groups = [part for name, part in self if name not in Twin.model_fields and isinstance(part, Parameters)]
        if len(groups) != 1:
            raise InvalidValueError(
                f"{type(self).__name__} must add one group of Parameters for its mechanics, and adds {len(groups)}"
            )
        return groups[0]

    def _rig(self, size: int, randomization: Randomization | None) -> "CustomRig":
        if is_robot(self.robot) and (find_robot(self.robot).unit == "m") != isinstance(
            self.pose_sensor, PositionSensor
        ):
            raise InvalidValueError(
                f'a pose in metres needs both unit="m" in register_robot and a PositionSensor as the pose_sensor of '
                f"{type(self).__name__}, and the robot {self.robot!r} has only one of them"
            )
        return CustomRig(self, size, randomization)


class CustomRig(TwinRig):
    """A batch of simulated robots that a `CustomTwin` describes."""

    body_state = ("position", "velocity")
    _model, _interval_ticks = MODEL, 2

    def __init__(self, twin: CustomTwin, size: int = 1, randomization: Randomization | None = None) -> None:
        self._functions = functions = Functions(twin)
        self.chambers, self.pose_size, self.force_size = functions.chambers, functions.pose_size, functions.force_size
        air = twin.pneumatics
        self._survey = found = survey(functions, parameter_row(twin.body)[None], air.min_pressure, air.max_pressure)
        self._longest_step, self._parameters = found.step, np.arange(functions.edges[0])
        self._fields = body_fields(twin)
        if randomization and self._fields.keys().isdisjoint(_RANDOMISED):
            names = ", ".join(_RANDOMISED)
            _log.warning("The mechanics of %s are not randomised: no parameter is named %s", functions.name, names)
        super().__init__(twin, body_layout(functions, self._fields), size, randomization, found.response, found.decay)
        self._workspace = np.zeros((self.spec.size, functions.edges[-1]))

    def _body_fields(self) -> dict[str, Any]:
        return self._fields

    def _table_of(self, body: Batch) -> Array:
        return self._functions.table(body.read_columns(self._parameters), 0.0, body["payload"], body["force"])

    def _settle(self, body: Batch) -> tuple[Array, Array]:
        table = self._table_of(body)
        body.write(position=settle(self._functions, table))
        pose, swept = self._functions(POSE, table), self._functions(VOLUMES, table)
        if not (np.isfinite(pose).all() and np.isfinite(swept).all()):
            raise SolverError(f"the pose or the swept volumes of {self._functions.name} are not finite at rest")
        return pose, swept

    def _advance(self, first: int, last: int, setpoints: Array, out: Array) -> int:
        if first == 0:  # An `Ensemble` may have changed the parameters.
            self._workspace[:, : len(self._parameters)] = self.body.read_columns(self._parameters)
        return super()._advance(first, last, setpoints, out)

    def _bodies(self) -> Any:
        functions, found = self._functions, self._survey
        return self.body.blocks, functions.pointer, functions.edges, found.travel, found.response

    def _failure(self) -> Exception:
        return SolverError(
            f"the twin cannot follow this motion: a function of {self._functions.name} returned NaN or infinity, "
            f"raised an error or changed far too sharply, near the pose {self._last_pose()}"
        )

    def _last_pose(self) -> Array:
        """The last pose that was sampled of the first robot that failed."""
        states = np.hstack([self.body["position"], self.air["pressure"], self._sensor["true"]])
        return np.asarray(self._sensor["history"][np.isfinite(states).all(axis=1).argmin(), 0])

    def _velocity(self) -> Array:
        table = self._table_of(self.body)
        table[:, self._functions.edges[0] : self._functions.edges[1]] = self.body["position"]
        return np.asarray((position_jacobian(self._functions, POSE, table) @ self.body["velocity"][..., None])[..., 0])


def body_fields(twin: CustomTwin) -> dict[str, Array]:
    """A twin's parameters as fields of its layout. A prefix keeps all but the randomised ones apart from our names."""
    return {name if name in _RANDOMISED else f"body.{name}": value for name, value in flattened(twin.body).items()}
