"""Figures that pyplot does not hold, with their panels and legends."""

import io
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure


class ShownFigure(Figure):
    """A Matplotlib figure that pyplot does not hold, and that still shows in a notebook or a window."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()

    def show(self, warn: bool = True) -> None:
        """Hand the figure to pyplot, and open it in a window."""
        from matplotlib import pyplot

        if self.canvas.manager is None:
            pyplot.figure(FigureClass=lambda *_, **__: self)  # type: ignore[arg-type]
        pyplot.show()


def panels(rows: int = 1, columns: int = 1, height: float = 3.0, **sharing: Any) -> tuple[Figure, Sequence[Any]]:
    """Create a figure as wide as a report, and return it with its axes in reading order."""
    figure = ShownFigure(figsize=(9, height), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **sharing).ravel().tolist()
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.grid(alpha=0.25)
    return figure, axes


def stacked_panels(count: int) -> tuple[Figure, Sequence[Any]]:
    """Create a figure with `count` panels above one another, which share their x axis."""
    return panels(count, height=0.6 + 1.7 * count, sharex=True)


def legend_above(axes: Any, *entries: Any, ncols: int = 3, **style: Any) -> None:
    """Put a legend above a panel's right corner, where it hides no line. The arguments are Matplotlib's."""
    axes.legend(*entries, loc="lower right", bbox_to_anchor=(1, 0.95), ncols=ncols, frameon=False, **style)


def literal(label: str) -> str:
    """Escape a label, so that Matplotlib does not read its dollar signs as mathematics."""
    return label.replace("$", r"\$")
