"""The motion of a robot's base and tip, and the pose and the shape that they give."""

import logging
import math

import numpy as np

from softtwin.checks import Array
from softtwin.data.layouts import Layout
from softtwin.data.motion.plane import lever_of, normal_of
from softtwin.data.motion.rigid import Motion, matrices, remove_slip, rigid_motion
from softtwin.data.readers.table import key
from softtwin.errors import InvalidValueError

_SHORTEST_REACH = 5e-3
"""A tip whose centre is nearer than this to the base's, in m, is tracked at its pivot and shows no direction."""
_BODY_SIZE = 0.05
"""A rigid tip's rotation counts towards the plane of bending as the motion of points this many m from its centre."""
_log = logging.getLogger("softtwin")


def is_planar(layout: Layout) -> bool:
    """Whether the robot moves in its x-y plane, and so points along x at rest. Any other robot points along z."""
    return len(layout.outputs_in("m")) == 2


class Scene:
    """The markers of a robot in one frame, and the motion of its base and its tip.

    A rigid body is one tracked body, or three or more markers. Its rotation is counted from the first frame in which
    the whole base and the whole tip are seen.
    """

    def __init__(
        self, source: str, markers: dict[str, Array], turns: dict[str, Array], base: list[str], tip: list[str]
    ) -> None:
        self.source, self.markers, self.turns, self.base_names, self.tip_names = source, markers, turns, base, tip
        rows = len(next(iter(markers.values())))
        complete = np.ones(rows, bool)
        for name in (*base, *tip):
            complete &= np.isfinite(np.hstack([markers[name], turns.get(name, markers[name])])).all(axis=1)
        if not complete.any():
            raise InvalidValueError("no frame shows all the base and tip markers at once")
        self.first = int(complete.argmax())
        centre = self.paths(base).mean(axis=1) if base else np.zeros((rows, 3))
        self.base = self._body(base) or Motion(np.broadcast_to(np.eye(3), (rows, 3, 3)), centre)
        self.tip = self._body(tip)
        """The tip's motion relative to the base, if it is a rigid body."""
        if self.tip:
            position = self.base.local(self.tip.position[:, None])[:, 0]
            self.tip = Motion(self.base.rotation.swapaxes(1, 2) @ self.tip.rotation, position)
        self.alone = bool(self.tip) and not base and len(tip) == 1
        """Whether there is one tracked body and no base."""

    def turn(self, frame: Array) -> None:
        """Express the motion of the base and the tip in another frame. The caller does so for the markers."""
        if not np.array_equal(frame, np.eye(3)):
            self.base, self.tip = self.base.turned(frame), self.tip and self.tip.turned(frame)

    def reach(self) -> Array | None:
        """The direction in which an actuator points at first, if its markers or its motion show that."""
        if self.tip and self.alone:
            return lever_of(self.tip.position, self.tip.rotation)
        if not self.tip_names or not (self.base_names or len(self.tip_names) == 2):
            return None
        ends = self.paths(self.tip_names)[self.first]
        reach = ends[1] - ends[0] if len(ends) == 2 else ends.mean(axis=0) - self.base.position[self.first]
        return reach if np.linalg.norm(reach) > _SHORTEST_REACH else None

    def normal(self, along: list[str]) -> Array | None:
        """The normal of the plane in which the tip and the markers `along` the body move, if they show one."""
        names = along if self.tip else [*self.tip_names, *along]
        paths = [self.base.local(self.paths([name]))[:, 0] for name in names]
        if self.tip:
            paths += [self.tip.position, *(_BODY_SIZE * self.tip.rotation[..., axis] for axis in range(3))]
        return normal_of(paths, self.reach())

    def paths(self, names: list[str]) -> Array:
        """The positions (T, count, 3) of some markers."""
        return np.stack([self.markers[name] for name in names], axis=1)

    def _body(self, names: list[str]) -> Motion | None:
        if len(names) == 1 and names[0] in self.turns:
            rotation = matrices(self.turns[names[0]])
            return Motion(rotation @ rotation[self.first].T, self.markers[names[0]].copy())
        if len(names) < 3:
            return None
        paths = self.paths(names)
        reference = paths[self.first].copy()
        if slip := remove_slip(paths, self.first):
            suspects = " or ".join(names[index] for index in slip.suspects)
            result = (
                "The others give the body's pose"
                if slip.corrected
                else "That shifts the pose: fix the marker, or add one"
            )
            _log.warning(
                "%s: the marker %s slips by %.1f mm on its rigid body. %s",
                self.source,
                suspects,
                1e3 * slip.distance,
                result,
            )
        return rigid_motion(paths, reference)

    def outputs(self, layout: Layout) -> dict[str, Array]:
        """The robot's pose, from the position and the direction of its tip relative to its base.

        A rigid tip starts out pointing away from the base. It starts along the robot's axis if it is one tracked body
        with no base, or is tracked at its pivot. Two markers give the direction from the first to the second, and one
        marker gives none.
        """
        body, direction = self.tip, None
        if body is None:
            ends = self.base.local(self.paths(self.tip_names))
            position = ends[:, -1]
            direction = ends[:, 1] - ends[:, 0] if len(self.tip_names) == 2 else None
        else:
            rotation, position = body
            on_the_axis = self.alone or np.linalg.norm(position[self.first]) < _SHORTEST_REACH
            direction = rotation @ (np.eye(3)[0 if is_planar(layout) else 2] if on_the_axis else position[self.first])
        self.position, self.direction = position, direction
        outputs = layout.from_markers(position, direction)
        if direction is None or not self.alone:
            return outputs

        # An arc's tip travels about half its length for each radian that it turns, and a link's tip its whole length.
        travel, turn = (np.linalg.norm(np.nanstd(each, axis=0)) for each in (position, direction))
        far = np.linalg.norm(position[self.first]) * turn > 3 * travel
        lengths = [name for name in outputs if layout.outputs[name].unit == "m"]
        note = "With no base, the robot is taken to be straight when the tip is first seen"
        if far and lengths and "pose" not in lengths:
            outputs = {name: each for name, each in outputs.items() if name not in lengths}
            note += ". The file's origin is not at its base, so the tip's position is left out"
        elif lengths:
            note += ", and to have its base at the file's origin" + ", which does not fit the tip's motion" * bool(far)
        lever = self.reach() if is_planar(layout) else None
        if lever is not None and abs(start := math.degrees(math.atan2(lever[1], lever[0]))) > 30:
            about = 45 * round(start / 45)
            note += f". It starts out at roughly {about} deg from the twin's x, and its angle counts from there"
        _log.warning("%s: %s", self.source, note)
        return outputs

    def moving_with_the_body(self) -> list[str]:
        """The other markers that lie between base and tip and whose motion follows the tip's, from base to tip."""
        motion = (
            self.position
            if self.direction is None
            else np.hstack([self.position, self.direction / np.linalg.norm(self.direction[self.first])])
        )
        ends = tuple(f"{key(name)}:" for name in (*self.base_names, *self.tip_names))
        reach = np.linalg.norm(self.position, axis=1)
        distances = {}
        for name, path in self.markers.items():
            path = self.base.local(path[:, None])[:, 0]
            seen = np.isfinite(np.hstack([path, motion])).all(axis=1)
            if (
                name in (*self.base_names, *self.tip_names)
                or key(name).startswith(ends)
                or seen.sum() < max(8, 0.2 * len(path))
            ):
                continue
            path, tip, signals = path[seen], self.position[seen], motion[seen] - motion[seen].mean(axis=0)
            change = path - path.mean(axis=0)
            fit, _, rank, _ = np.linalg.lstsq(signals, change, rcond=1e-3)
            unexplained = np.sum((change - signals @ fit) ** 2) / (len(path) - rank - 1)
            spread = np.sum(change**2) / (len(path) - 1)
            straightest = reach[seen].argmax()
            out, back = (np.linalg.norm(each[straightest]) for each in (path, tip - path))
            between = out + back < 1.35 * reach[seen].max() and max(out, back) < 1.05 * reach[seen].max()
            if between and unexplained < 0.3 * spread and spread > max(2e-4**2, 1e-4 * tip.var(axis=0).sum()):
                distances[name] = out
        return sorted(distances, key=distances.__getitem__)
