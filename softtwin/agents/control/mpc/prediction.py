"""What the twin does under a plan, and how that changes with the plan, by finite differences in one batch.

A change of a plan is a sum of hat functions, one for each action and knot. With one or two actions, each hat gets a
copy of the twin. With more that costs too much, so the derivatives are superposed from each action's step response
about the plan, and only a few of those are renewed at a time. Either way the prediction itself is the nonlinear twin's.
"""

import numpy as np

from softtwin.agents.control.mpc.model import Estimate, Model
from softtwin.checks import Array, Mask

_MOST_EXACT = 2
"""The most actions for which each hat function gets its own copy of the twin."""


class Predictor:
    """Plays the plans of `size` robots.

    Args:
        hats: the value of each hat function in each move, of shape (moves, knots).
        step, steps_per_move: the twin's step in s, and how many of those a move lasts.
        renewed: the number of step responses that each call renews, where those are used.
    """

    def __init__(self, model: Model, size: int, hats: Array, step: float, steps_per_move: int, renewed: int) -> None:
        self._model, self._hats, self._steps_per_move = model, hats, steps_per_move
        actions, (moves, knots) = model.allocation.size, hats.shape
        self._exact, times = actions <= _MOST_EXACT, np.arange(moves * steps_per_move)
        self._probes = np.tile(hats.T, (actions, 1)) if self._exact else np.ones((min(actions, renewed), moves))
        self.copies = model.copies(size * (len(self._probes) + 1), 1 / step)
        self._unused = self.copies.rig.get_state()

        # The response to a hat is a sum of step responses, each delayed to a move at which the hat changes.
        rises = np.zeros((2 * len(times), knots))
        rises[: len(times) : steps_per_move] = np.diff(hats, axis=0, prepend=0.0)
        self._superposition = rises[times[:, None] - times].transpose(2, 0, 1).reshape(-1, len(times))
        outputs = model.layout.pose_size + model.layout.chambers
        self._responses = np.zeros((size, 0 if self._exact else actions, len(times), outputs))
        self._calls = np.zeros(size, int)

    def reset(self, mask: Mask) -> None:
        """Forget the step responses of the robots in `mask`."""
        if mask.all():
            self.copies.rig.set_state(self._unused)
        self._responses[mask], self._calls[mask] = 0.0, 0

    def __call__(self, estimate: Estimate, plans: Array, perturbations: Array) -> tuple[Array, Array]:
        """The outputs (robots, times, pose and pressures), and their derivatives (robots, actions × knots, ...).

        `plans` has the shape (robots, actions, moves), and `perturbations` has a size for each robot.
        """
        (size, actions, _), count = plans.shape, len(self._probes)
        robots, probes = np.arange(size)[:, None], np.arange(count)
        probed = probes // self._hats.shape[1] if self._exact else (self._calls[:, None] * count + probes) % actions
        self._calls += 1
        # Each probe points away from the nearer limit of its action.
        deltas = np.where((plans[robots, probed] * self._probes).sum(axis=2) > 0, -1, 1) * perturbations[:, None]
        played = plans[:, None].repeat(count + 1, axis=1)
        played[robots, probes + 1, probed] += deltas[..., None] * self._probes
        outputs = self._outputs(estimate.rows, played)
        slopes = (outputs[:, 1:] - outputs[:, :1]) / deltas[..., None, None]
        if not self._exact:
            self._responses[robots, probed] = slopes
            slopes = (self._superposition @ self._responses).reshape(size, -1, *outputs.shape[2:])
        return outputs[:, 0] + estimate.offset[:, None], slopes

    def _outputs(self, rows: Array, plans: Array) -> Array:
        """The outputs (robots, copies, times, outputs) under plans of shape (robots, copies, actions, moves)."""
        size, copies, _, moves = plans.shape
        self.copies.write(rows.repeat(copies, axis=0))
        setpoints = self._model.setpoints(plans.transpose(3, 0, 1, 2)).reshape(moves, size * copies, -1)
        readings = [self.copies.rig.step(each) for each in setpoints for _ in range(self._steps_per_move)]
        outputs = np.concatenate([[each.pose for each in readings], [each.pressures for each in readings]], axis=2)
        return outputs.swapaxes(0, 1).reshape(size, copies, len(readings), -1)
