"""The task TrunkTrack.

A trunk of one segment reaches only a thin shell, so the built-in paths lie on a surface: where the twin holds its tip
while each chamber's pressure varies in proportion to the tip's offset along that chamber's own push. A path is drawn in
the unit disc, and the envelope's polynomial puts it on that surface.
"""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from softtwin.checks import Array, Mask
from softtwin.compiled.random import Keys, draw
from softtwin.envs import Envelope, Score, Tracking, TrackSettings
from softtwin.envs.batch import Channels
from softtwin.envs.envelope import surface_terms
from softtwin.envs.observation import PREVIEW_TIMES
from softtwin.envs.reach import Probe
from softtwin.envs.references import PATH_KINDS
from softtwin.registry import Robot
from softtwin.robots.trunk.task import TrunkSettings, TrunkTask, push_directions, ring, strongest_shares

_SHARE = 0.56
"""The radius of the surface, as a share of how far the tip reaches sideways."""
_WIDEST, _FLOOR = 0.325, 0.01
"""The largest swing of a pressure and its lowest value, as shares of the range. A weak plant needs the rest."""
_LEAST_MEAN = 0.16
"""The least mean of the pressures above that lowest value, which leaves room to shorten the trunk."""
_LAP_SECONDS = 2.0, 8.0
_LEAD_IN = 1.5
"""The seconds over which a path grows out of the rest pose."""
_WAVES = 3
"""The number of sines that each coordinate of a path adds up."""


class TrunkTrackSettings(TrunkSettings, TrackSettings):
    """The keyword arguments of TrunkTrack."""

    reference: Literal["circles", "eights", "paths"] | None = None  # type: ignore[assignment]
    """The kind of built-in path. By default the three take turns. The env also takes a function or a table."""


class TrunkTrack(TrunkTask, Tracking):
    """The trunk's tip follows a path, under a payload that it is not told of.

    - Actions: each chamber's pressure, from the least at −1 to the most at 1.
    - References: circles, figures of eight and random smooth paths, which grow out of the rest pose.
    - Score: the RMS distance from the reference.
    """

    settings: TrunkTrackSettings = TrunkTrackSettings()
    kinds = PATH_KINDS
    recipe: ClassVar[Mapping[str, Any]] = {
        **Tracking.recipe,
        "envs": 64,
        "epochs": 5,
        "stride": 0.15,
        "bptt": {
            "steps": 2_000_000,
            "envs": 24,
            "rollout_seconds": 0.48,
            "magnify": 10.0,
            "learning_rate": 3e-3,
            "exploration": 0.01,
            "extra_delay": 0.02,
            "settings": {"episode_seconds": 7.2},
        },
    }

    @classmethod
    def score(cls, robot: Robot) -> Score:
        """The RMS distance of the tip from the reference."""
        return Score("error_mm", "RMS error (mm)", lambda mean: 1e3 * np.sqrt(mean))

    def samples(self, channels: Channels) -> Array:
        """The squared distances from the reference."""
        return self.layout.pose_size * super().samples(channels)

    def describe(self, scores: Mapping[str, float]) -> str:
        """The RMS distance, in words."""
        return "RMS tracking error {error_mm:.2f} mm ({error_pct:.2f} % of the length)".format(**scores)

    def _declared(self) -> Envelope:
        return super()._declared().replace(low=(), high=())

    def _chosen_envelope(self) -> Envelope:
        envelope = super()._chosen_envelope()
        return envelope if envelope.surface else _on_surface(self.probe, envelope)

    def _draw_references(self, seeds: Keys, kinds: Any, chosen: Mask) -> None:
        self._memory.write(chosen, steps=0.0)
        waves = _draw_waves(seeds, kinds)
        self._waves: Array = waves if chosen.all() else np.where(chosen[:, None, None], waves, self._waves)

    def _built_in_previews(self) -> Array:
        times = (self.steps[:, None] * self.layout.dt + PREVIEW_TIMES) / self.envelope.slowdown
        amplitude, rate, phase = self._waves[:, :, None]
        grown = (0.5 - 0.5 * np.cos(np.pi * np.minimum(times / _LEAD_IN, 1.0)))[..., None]
        coordinates = grown * (amplitude * np.sin(rate * times[..., None, None] + phase)).sum(axis=-1)
        surface = np.array(self.envelope.surface)
        return np.asarray(surface_terms(coordinates) @ surface - (1 - grown) * surface[0]).reshape(self.size, -1)


def _draw_waves(seeds: Keys, kinds: Any) -> Array:
    """The amplitudes, rates and phases of the sines in each path, of shape (3, paths, 2, _WAVES)."""
    size, turn = draw(seeds, "size", 0.6, 1.0)[:, None, None], draw(seeds, "turn", 0.0, 2 * np.pi)[:, None, None]
    rate = 2 * np.pi / draw(seeds, "lap", *_LAP_SECONDS)[:, None, None]
    sense = np.where(draw(seeds, "sense") < 0.5, -1.0, 1.0)[:, None, None]
    first, second = np.eye(_WAVES)[:2]
    along = np.concatenate([np.cos(turn), np.sin(turn)], axis=1)
    across = sense * np.concatenate([-np.sin(turn), np.cos(turn)], axis=1)
    circle = size * (along * first + across * second), rate, np.pi / 2 * first
    eight = size * (along * first + 0.45 * across * second), 0.6 * rate * (first + 2 * second), 0.0

    def drawn(name: str, low: float, high: float) -> Array:
        return draw(seeds, name, low, high, 2 * _WAVES).reshape(-1, 2, _WAVES)

    weights = drawn("weights", 0.2, 1.0) ** 2
    path = (
        weights / np.linalg.norm(weights.sum(axis=2), axis=1)[:, None, None],
        drawn("rates", 0.4, 2.5),
        drawn("phases", 0, 2 * np.pi),
    )
    fields: list[Any] = list(zip(circle, eight, path, strict=True))
    return np.array([np.choose(np.reshape(kinds, (-1, 1, 1)), each) for each in fields])


@functools.lru_cache(64)
def _on_surface(probe: Probe, envelope: Envelope) -> Envelope:
    """The envelope with paths that start at the twin's rest pose and span half of its reach."""
    twin: Any = probe.twin
    (low, high), payload = probe.pressure_range, float(np.mean(envelope.payload))

    def tips(shares: Array) -> Array:
        return twin.pose_sensor.to_sensor(twin.trunk.equilibrium(low + (high - low) * shares, payload).tip)

    pushes = push_directions(twin.trunk)

    def shares(swing: float, coordinates: Array) -> Array:
        # A stiff plant needs a wider swing about the same mean, so the mean is higher where there is room.
        mean = max(min(2 * swing, 2 * _WIDEST - swing), _LEAST_MEAN)
        return np.asarray(_FLOOR + mean + swing * (coordinates @ pushes.T))

    # The reach is the widest ring of tips, for a trunk that curls may come back towards its axis at full pressure.
    swings = _WIDEST * np.array([0.06, 0.12, 0.25, 0.5, 0.75, 1.0])
    strongest = strongest_shares(twin.trunk)
    rings = tips(np.array([*(shares(each, ring(6)) for each in swings), 0.7 * strongest, strongest]))
    radii = np.maximum.accumulate(np.linalg.norm(rings - rings.mean(axis=1, keepdims=True), axis=2).max(axis=1))
    swing = float(np.interp(_SHARE * radii[-1], radii[: len(swings)], swings))

    coordinates = np.vstack([np.zeros((1, 2)), 0.4 * ring(6), 0.75 * ring(9), ring(12)])
    rest = twin.pose_sensor.to_sensor(twin.trunk.equilibrium(np.zeros(len(pushes)), payload).tip)
    offsets = tips(shares(swing, coordinates)) - rest
    return envelope.replace(
        origin=rest,
        scale=float(np.linalg.norm(offsets, axis=1).max()),
        low=offsets.min(axis=0).clip(max=0),
        high=offsets.max(axis=0).clip(min=0),
        surface=np.linalg.lstsq(surface_terms(coordinates), offsets)[0],
    )
