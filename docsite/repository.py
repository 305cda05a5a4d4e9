"""The written pages, as the site shows them.

The Markdown is written for the repository, where a link may lead out of docs/. Here the README, the changelog and each
source file that is linked to become pages, and the links lead to those.
"""

import posixpath
import re
from functools import partial
from pathlib import Path

from docsite import ROOT

OUTSIDE = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#]+")


def written() -> dict[str, str]:
    """Return the site's path of each written page, by its path in the repository."""
    paths = sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md"))
    return OUTSIDE | {path: path.removeprefix("docs/") for path in paths}


def pages() -> dict[str, str]:
    """Return the Markdown of each page by its path in the site."""
    places, contents = written(), {}

    def redirected(source: str, link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(source), link[0]))
        if target in places or target.startswith("docs/"):
            shown = places.get(target, target.removeprefix("docs/"))
        else:
            contents[shown := f"source/{target}.md"] = listing(ROOT / target)
        return posixpath.relpath(shown, posixpath.dirname(places[source]) or ".")

    for source, place in places.items():
        contents[place] = LINK.sub(partial(redirected, source), (ROOT / source).read_text("utf-8"))
    return contents


def listing(path: Path) -> str:
    """Return a page that shows a source file, or the Python and TOML files of a folder."""
    parts = [f"# `{path.relative_to(ROOT).as_posix()}`"]
    for file in sorted([*path.rglob("*.py"), *path.rglob("*.toml")]) if path.is_dir() else [path]:
        parts.append(
            f'````{file.suffix[1:]} title="{file.relative_to(ROOT).as_posix()}"\n{file.read_text("utf-8")}````'
        )
    return "\n\n".join(parts)
