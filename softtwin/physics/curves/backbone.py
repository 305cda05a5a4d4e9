"""The curve in space whose curvatures, twist and extension are polynomials of the arc length in each segment."""

import functools
import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from softtwin import checks
from softtwin.checks import Array
from softtwin.compiled import Constants, DynamicBlocks, Lanes1D, Record, Table, kernel, load, store
from softtwin.compiled.dynamic import dynamic_block, run_with_workspace
from softtwin.compiled.vectors import added, axes, cross, exponential, inner, product, vector
from softtwin.errors import InvalidValueError
from softtwin.physics.contact.result import Contacts
from softtwin.physics.curves import legendre
from softtwin.physics.runs import Source

MAX_SEGMENTS = 6
MAX_TURNING = 1e3
"""The most that one segment may turn, in rad. It bounds the work of finding one position."""


class Backbone:
    """The shape of a trunk: a batch of curves in space, each a row of segments with a rigid connector after each.

    A curve leaves the origin along +z. Its frame R turns as dR/ds = R [κx, κy, twist]×, and it advances by
    (1 + extension) along that frame's z. The arc length s is that of the unstretched curve, connectors included.
    Index a backbone like an array of its batch shape.

    Args:
        modes: of shape (..., segments, order + 1, 4). Legendre series over each segment, of its length times κx,
            κy and twist, and of its extension. So `modes[..., 0, :]` are its angles in rad and its mean extension.
        lengths, connectors: of each segment, and of the connector after it, in m.
    """

    __slots__ = ("_connectors", "_lengths", "_modes", "_source")

    def __init__(self, modes: ArrayLike, lengths: ArrayLike, connectors: ArrayLike = 0.0) -> None:
        self._modes = checks.vectors("modes", modes, 4).copy()
        lengths = np.atleast_1d(checks.finite("lengths", lengths))
        if self._modes.shape[-3:-2] != lengths.shape or 0 in self._modes.shape[-3:]:
            raise InvalidValueError(
                f"modes must have shape (..., {len(lengths)} segments, order + 1, 4), got shape {self._modes.shape}"
            )
        self._lengths = tuple(checks.positive("lengths", length) for length in lengths)
        connectors = checks.shaped("connectors", checks.finite("connectors", connectors, 0.0), lengths.shape)
        self._connectors = tuple(connectors.tolist())
        self._source: Source | None = None

    @classmethod
    def unchecked(
        cls, modes: Array, lengths: tuple[float, ...], connectors: tuple[float, ...], source: Source | None = None
    ) -> Self:
        """Make a backbone without checking or copying its arguments. This is for solvers."""
        backbone = object.__new__(cls)
        backbone._modes, backbone._lengths, backbone._connectors = modes, lengths, connectors
        backbone._source = source
        return backbone

    def with_modes(self, modes: Array) -> "Backbone":
        """Return curves that have the same segments and other modes, which are neither checked nor copied."""
        return self.unchecked(modes, self._lengths, self._connectors)

    @property
    def modes(self) -> Array:
        """The Legendre series of each segment's strains, of shape (..., segments, order + 1, 4)."""
        return np.broadcast_to(self._modes, self._modes.shape)

    @property
    def length(self) -> float:
        """The unstretched length in m."""
        return sum(self._lengths) + sum(self._connectors)

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch shape."""
        return self._modes.shape[:-3]

    @property
    def tip(self) -> Array:
        """The far end's position in m, of shape (..., 3)."""
        return self.position(self.length)

    @property
    def contacts(self) -> Contacts:
        """The forces of the obstacles that `equilibrium` or `simulate` was given, and where they act."""
        return (self._source and self._source.contacts) or Contacts.none(self.shape, 3)

    def position(self, s: ArrayLike) -> Array:
        """Return the position (x, y, z) in m at arc lengths `s`, of the batch shape + s's shape + (3,)."""
        return self._integrate(s, 3)

    def transform(self, s: ArrayLike) -> Array:
        """Return the 4×4 pose of the frame at `s`: z along the tangent, x and y fixed in the cross-section."""
        columns = self._integrate(s, 12)
        pose = np.zeros((*columns.shape[:-1], 4, 4))
        pose[..., :3, [3, 0, 1, 2]] = columns.reshape(*columns.shape[:-1], 4, 3).swapaxes(-1, -2)
        pose[..., 3, 3] = 1.0
        return pose

    def strain(self, s: ArrayLike) -> Array:
        """Return κx, κy and twist in 1/m, and the extension, at `s`, of the batch shape + s's shape + (4,)."""
        s = self._inside(s)
        segment, fraction = _locate(self._lengths, self._connectors, s)
        flexible = (fraction <= 1 + 1e-9)[..., None]
        basis = legendre.values(fraction, self._modes.shape[-2]) * flexible
        strain: Array = (self._modes[..., segment, :, :] * basis[..., None]).sum(axis=-2)
        strain[..., :3] /= np.array(self._lengths)[segment, None]
        return strain

    def __getitem__(self, index: Any) -> "Backbone":
        modes = self._modes[*np.index_exp[index], :, :, :]
        return self.unchecked(modes, self._lengths, self._connectors, self._source and self._source.indexed(index))

    def __len__(self) -> int:
        return len(self._modes[..., 0, 0, 0])

    def __repr__(self) -> str:
        return f"Backbone(shape={self.shape}, order={self._modes.shape[-2] - 1}, lengths={self._lengths})"

    def _inside(self, s: ArrayLike) -> Array:
        s = checks.numbers("s", s)
        inside = abs(s / self.length - 0.5) <= 0.5 + 1e-6
        if not inside.all():
            raise InvalidValueError(f"s must be from 0 to the length, {self.length:g} m, got {s[~inside][0]:g}")
        return np.clip(s, 0.0, self.length)

    def _integrate(self, s: ArrayLike, width: int) -> Array:
        """Return the first `width` of twelve numbers at each `s`: the position, and the frame's three axes."""
        s, curves = self._inside(s), math.prod(self.shape)
        segments, count, _ = self._modes.shape[-3:]
        modes = np.require(self._modes.reshape(curves, segments * count * 4), requirements=("C", "W"))
        largest = np.maximum(modes.max(axis=0, initial=0.0), -modes.min(axis=0, initial=0.0))
        turning = (largest.reshape(segments, count, 4).max(axis=2) @ np.arange(1, count + 1)).max()
        if not turning <= MAX_TURNING:
            raise InvalidValueError(f"a segment's curvature times its length is past the limit of {MAX_TURNING:g}")
        panels = 1 if count == 1 else 4 * count * math.ceil(1 + turning / 5)
        steps, rows, order = _route(self._lengths, self._connectors, count, panels, s.tobytes())
        out = checks.result((curves, (order.max(initial=0) + 1) * width))
        seconds = 5e-9 * len(steps)
        run_with_workspace(
            _trace, _Workspace.layout(size=modes.shape[1]), curves, seconds, modes, steps, rows, width, out
        )
        return out.reshape(curves, out.shape[1] // width, width)[:, order].reshape(*self.shape, *s.shape, width)


def _locate(lengths: tuple[float, ...], connectors: tuple[float, ...], s: Array) -> tuple[Any, Array]:
    """Return the segment that each arc length is in, and how far along it. In a connector that is above 1."""
    starts = np.cumsum([0.0, *np.add(lengths, connectors)[:-1]])
    segment = np.maximum(np.searchsorted(starts, s) - 1, 0)
    return segment, (s - starts[segment]) / np.array(lengths)[segment]


class _Workspace(Record):
    modes = Lanes1D("size")


class _Step(Constants):
    """One step along a curve: its segment's `first` mode and `length`, its own `span`, and whether it is an output."""

    first = 0
    span = length = 0.0
    is_output = False


@functools.lru_cache(16)
def _route(
    lengths: tuple[float, ...], connectors: tuple[float, ...], count: int, panels: int, s: bytes
) -> tuple[Any, Array, Any]:
    """Return short steps that pass every `s`, their `legendre.magnus` rows, and which output each `s` is."""
    starts = np.cumsum([0.0, *np.add(lengths, connectors)])
    knots = starts[:-1, None] + np.outer(lengths, np.linspace(0, 1, panels + 1))
    wanted, order = np.unique(np.frombuffer(s), return_inverse=True)
    stops = np.union1d(wanted, knots[knots < wanted.max(initial=0)])
    spans = np.diff(stops, prepend=0.0)
    segment, middle = _locate(lengths, connectors, stops - spans / 2)
    length = np.array(lengths)[segment]
    rows = np.stack(legendre.magnus(middle - spans / length / 2, middle + spans / length / 2, count), axis=1)
    steps = _Step.table(len(stops))
    steps["first"], steps["span"], steps["length"] = 4 * count * segment, spans, length
    steps["is_output"] = np.isin(stops, wanted)
    return steps, rows * (middle < 1)[:, None, None], order


@kernel
def _trace(
    start: int,
    stop: int,
    workspace: DynamicBlocks[_Workspace],
    table: Array,
    steps: Table[_Step],
    rows: Array,
    width: int,
    out: Array,
) -> int:
    """Integrate each curve's frame by a Magnus expansion of fourth order, which is exact for a helix."""
    modes = dynamic_block(workspace, 0).modes
    for index in range(start, stop):
        for column in range(len(modes)):
            modes[column] = load(table, index, column)
        zero = 0.0 * modes[0]
        position, frame, column = (zero, zero, zero), (zero + 1.0, zero, zero, zero), 0
        x, y, z = axes(frame)
        for i in range(len(steps)):
            turn = lean = (zero, zero, zero)
            ahead, tilt = zero + steps[i].span, zero
            for k in range(rows.shape[2]):
                at = steps[i].first + 4 * k
                turn = added(turn, rows[i, 0, k], vector(modes, at))
                lean = added(lean, rows[i, 1, k], vector(modes, at))
                ahead += steps[i].length * rows[i, 0, k] * modes[at + 3]
                tilt += steps[i].length * rows[i, 1, k] * modes[at + 3]
            shift = (turn[1] * tilt - lean[1] * ahead, lean[0] * ahead - turn[0] * tilt, ahead)
            turn = added(turn, 1.0, cross(turn, lean))
            q = exponential(turn)
            half, per_square = (q[1], q[2], q[3]), 1.0 / (inner(turn, turn) + 1e-60)
            sideways = cross(turn, shift)
            shift = added(shift, 2.0 * inner(half, half) * per_square, sideways)
            shift = added(
                shift, (1.0 - 2.0 * q[0] * inner(half, turn) * per_square) * per_square, cross(turn, sideways)
            )
            position = added(added(added(position, shift[0], x), shift[1], y), shift[2], z)
            frame = product(frame, q)
            x, y, z = axes(frame)
            if steps[i].is_output:
                outputs = position + x + y + z
                for k in range(width):
                    store(out, index, column + k, outputs[k])
                column += width
    return 0
