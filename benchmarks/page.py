"""Writes docs/speed.md. Each benchmark runs in a process of its own, and its docstring is its method."""

import ast
import os
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from llvmlite.binding import get_host_cpu_name

from softtwin.compiled import WIDTH
from softtwin.files import atomic

SECTIONS = {
    "statics": "Beam statics",
    "motion": "Beam motion",
    "trunk": "Trunk",
    "envs": "Environments",
    "threads": "Threads",
    "tasks": "A user's task",
    "learning": "Learning and control",
    "fit": "Spiral fit",
    "render": "Bellow cameras",
    "features": "Contact, MuJoCo and pictures",
    "scale": "Start-up and large batches",
    "workers": "Workers",
    "commands": "Commands",
}
LIBRARIES = ("numba", "scipy", "mujoco", "pyelastica", "pybullet", "stable-baselines3")
FOLDER = Path(__file__).parent
PAGE = FOLDER.parent / "docs/speed.md"


def heading():
    libraries = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    return (
        "# Speed\n\n"
        "`make bench` writes this page, in ten to twenty minutes on idle cores. All work is simulated,\n"
        "through the public interface, on one core unless a row says otherwise. Both sides of a ratio take turns in\n"
        "one run, and each keeps its best time.\n\n"
        "Each simulator's integrator, links and step are swept against a converged reference, and the setting that\n"
        "won stands in brackets. It is the quickest that is as accurate as softtwin. For the beam and the trunk, the\n"
        "peer also gets its quickest setting with a tip error within 1 % of the length L, which is enough for most\n"
        "work. That is its only row where no setting is as accurate as softtwin within the sweep's limit on time.\n"
        "A peer that never gets within 1 % is allowed twice its least error.\n\n"
        f"Machine: {os.cpu_count()} cores ({get_host_cpu_name()}, {WIDTH} lanes), {platform.system()}, "
        f"Python {platform.python_version()}; {libraries}.\n"
    )


def section(name):
    print(f"Running {name}", file=sys.stderr, flush=True)
    method = ast.get_docstring(ast.parse((FOLDER / f"{name}.py").read_text("utf-8")))
    command = [sys.executable, "-X", "utf8", "-m", "benchmarks", name]
    table = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout.strip()
    print(table, file=sys.stderr, flush=True)
    return f"## {SECTIONS[name]}\n\n{method}\n\n{table}\n"


def main(*names):
    """Measure the named sections, or all, and keep the others as they are."""
    kept = {part.partition("\n")[0]: f"## {part}" for part in PAGE.read_text("utf-8").split("\n## ")[1:]}
    text = "\n".join(
        [heading(), *(section(name) if name in (names or SECTIONS) else kept[SECTIONS[name]] for name in SECTIONS)]
    )
    with atomic(PAGE, overwrite=True) as draft:
        draft.write_text(text, "utf-8")
