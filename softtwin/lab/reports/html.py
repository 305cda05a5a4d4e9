"""Reports as single HTML files that embed their pictures and need no network."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

import softtwin
from softtwin.files import FilePath, atomic


@dataclass(frozen=True)
class Picture:
    """An embedded image with its caption."""

    uri: str
    caption: str

    @classmethod
    def of_figure(cls, figure: Figure, caption: str) -> "Picture":
        """Embed a Matplotlib figure as a PNG image."""
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=110)
        return cls(_uri("png", buffer), caption)

    @classmethod
    def of_file(cls, path: Path, caption: str) -> "Picture":
        """Embed a PNG or GIF file."""
        return cls(_uri(path.suffix[1:], io.BytesIO(path.read_bytes())), caption)

    @classmethod
    def of_frames(cls, frames: Sequence[NDArray[np.uint8]], seconds_each: float, caption: str) -> "Picture":
        """Embed RGB frames as a looping GIF animation."""
        images = [Image.fromarray(frame) for frame in frames]
        palette = images[len(images) // 2].quantize(64)
        first, *others = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images)
        buffer = io.BytesIO()
        first.save(buffer, "gif", save_all=True, append_images=others, duration=1000 * seconds_each, loop=0)
        return cls(_uri("gif", buffer), caption)


@dataclass(frozen=True)
class Table:
    """Rows of text under a header."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        """Format the table as plain text for a terminal."""
        import pandas

        return str(pandas.DataFrame(self.rows, columns=self.header).to_string(index=False))


@dataclass(frozen=True)
class Section:
    """A heading and its content. A string in `parts` is a paragraph of plain text."""

    title: str
    parts: Sequence[str | Table | Picture]
    finding: str = ""
    """The section's result in a sentence or two, for the report's summary."""
    chapter: str = ""
    """The heading that it shares with its neighbours. A report with chapters has a summary and a table of contents."""


def write_report(
    path: FilePath,
    title: str,
    sections: Sequence[Section],
    overwrite: bool = False,
    opening: Sequence[str | Picture] = (),
) -> None:
    """Write the report, with `opening` under its title. All text is escaped."""
    source = resources.files("softtwin.lab.reports").joinpath("report.html").read_text(encoding="utf-8")
    page = jinja2.Template(source, autoescape=True).render(
        title=title, opening=opening, sections=sections, version=softtwin.__version__
    )
    with atomic(path, overwrite) as draft:
        draft.write_text(page, encoding="utf-8")


def _uri(kind: str, buffer: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
