"""A Matplotlib artist for smoothly shaded solids, on 3D axes or projected on 2D axes.

Matplotlib sorts whole artists by depth, so one artist holds the triangles of every solid and sorts them itself. The
light follows the viewer, and the triangles that face away are not drawn.
"""

from typing import Any

import numpy as np
from matplotlib.artist import allow_rasterization
from matplotlib.collections import PathCollection
from matplotlib.colors import to_rgb
from matplotlib.transforms import IdentityTransform

from softtwin.checks import Array
from softtwin.lab.plotting.solids import Solid

MM = 1e3
"""The factor from m to the unit of the axes."""

_LIGHT = np.array([-0.4, 0.55, 0.73])
"""The direction to the light: to the right, upwards and towards the viewer."""


class Surfaces(PathCollection):
    """The shaded surfaces on one pair of axes. On 2D axes, `plane` gives the two coordinates that they show."""

    def __init__(self, plane: list[int] | None) -> None:
        super().__init__([], zorder=2, in_layout=False)
        self._plane = plane
        self.meshes: list[tuple[Array, Array, Array]] = []

    def add(self, solid: Solid, color: Any, pale: float = 0.0) -> None:
        """Add a solid in this colour. With a share `pale` of white it is a ghost, and stands behind all others."""
        corners, normals = solid.triangles()
        self.meshes.append((MM * corners, normals, np.tile([*to_rgb(color), pale], (len(corners), 1, 1))))
        self.stale = True

    def get_rasterized(self) -> bool:
        """SVG has no smooth shading, so there the surfaces are an embedded image."""
        canvas = getattr(self.figure, "canvas", None)
        return super().get_rasterized() or (canvas is not None and canvas.get_default_filetype() == "svg")

    def do_3d_projection(self) -> float:
        """3D axes call this on each collection. The projection waits for `draw`."""
        return 0.0

    @allow_rasterization
    def draw(self, renderer: Any) -> None:
        """Project, light, sort and draw the triangles."""
        if not (self.meshes and self.get_visible()):
            return
        corners, normals, paints = (np.concatenate(part) for part in zip(*self.meshes, strict=True))
        pixels, camera = self._project(corners)
        sides = pixels[:, 1:] - pixels[:, :1]
        facing = (sides[:, 0, 0] * sides[:, 1, 1] - sides[:, 0, 1] * sides[:, 1, 0]) * np.linalg.det(camera) > 1e-9
        shown = np.flatnonzero(facing)
        shown = shown[np.lexsort([corners[shown].sum(axis=1) @ camera[2], paints[shown, 0, 3] == 0])]
        colors, pale = paints[shown, :, :3], paints[shown, :, 3:]
        lit = (normals[shown] @ (_LIGHT @ camera))[..., None]
        shaded = pale + (1 - pale) * (colors * (0.72 + 0.33 * lit) + 0.2 * lit.clip(0) ** 12)
        rgba = np.concatenate([shaded.clip(0, 1), np.ones_like(lit)], axis=-1)
        context = renderer.new_gc()
        context.set_linewidth(0)
        context.set_clip_rectangle(self.get_clip_box())
        renderer.draw_gouraud_triangles(context, pixels[shown], rgba, IdentityTransform())
        context.restore()
        self.stale = False

    def _project(self, points: Array) -> tuple[Array, Array]:
        """Return the points in pixels, and the directions to the right, upwards and to the viewer as rows."""
        axes: Any = self.axes
        if self._plane is None:
            matrix = axes.get_proj()
            projected = points @ matrix[:, :3].T + matrix[:, 3]
            flat, (right, up) = projected[..., :2] / projected[..., 3:], matrix[:2, :3]
        else:
            flat, (right, up) = points[..., self._plane], np.eye(3)[self._plane]
            right, up = right * (-1) ** axes.xaxis_inverted(), up * (-1) ** axes.yaxis_inverted()
        right, up = right / np.linalg.norm(right), up / np.linalg.norm(up)
        toward = np.cross(right, up)
        if self._plane is None and toward @ matrix[2, :3] > 0:  # One inverted axis mirrors the picture.
            toward = -toward
        return axes.transData.transform(flat.reshape(-1, 2)).reshape(flat.shape), np.array([right, up, toward])
