"""Gathers the written and the generated pages in a temporary folder, and has Zensical build them into site/."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from docsite import ROOT, api, commands, repository

ZENSICAL = sys.executable, "-m", "zensical", "build", "--strict", "--config-file"


def main() -> None:
    """Build the site. Any warning fails the build."""
    config = yaml.safe_load(Path(__file__).with_name("site.yml").read_text("utf-8"))
    api_pages, api_navigation = api.pages()
    config["nav"].append({"API": api_navigation})
    config["plugins"]["mkdocstrings"]["handlers"]["python"]["paths"] = [str(ROOT)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(ROOT / "docs", folder / "docs")
        shutil.copy(Path(__file__).with_name("site.css"), folder / "docs")
        for path, text in {**repository.pages(), "commands.md": commands.page(), **api_pages}.items():
            (folder / "docs" / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / "docs" / path).write_text(text, "utf-8")
        (folder / "mkdocs.yml").write_text(yaml.safe_dump(config), "utf-8")
        if status := subprocess.run([*ZENSICAL, folder / "mkdocs.yml"], cwd=ROOT).returncode:
            sys.exit(status)
        shutil.rmtree(ROOT / "site", ignore_errors=True)
        shutil.move(folder / "site", ROOT / "site")
    print(f"Open {ROOT / 'site' / 'index.html'}")


main()
