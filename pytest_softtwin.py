"""The pytest plug-in of softtwin, which provides the virtual rig as fixtures.

pytest loads it into every test run wherever softtwin is installed. It therefore lies outside the package, whose import
loads Gymnasium and NumPy, and it imports the package only when a test asks for a fixture.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest


@pytest.fixture
def virtual_rig() -> Iterator[Callable[..., Any]]:
    """Open lock-step rigs that are closed after the test. `virtual_rig("arm")` takes the arguments of `VirtualRig`."""
    from softtwin.hw.virtual import VirtualRig

    with ExitStack() as stack:
        yield lambda twin="arm", **options: stack.enter_context(VirtualRig(twin, **options))


@pytest.fixture
def virtual_server(tmp_path: Path) -> Iterator[Callable[..., Any]]:
    """Serve virtual rigs in real time. `virtual_server("arm").path` is the hardware file for `rig=`."""
    from softtwin.hw.virtual.bench import Bench
    from softtwin.hw.virtual.server import Server

    with ExitStack() as stack:

        def serve(twin: Any = "arm", **options: Any) -> Server:
            bench = Bench(twin, **options)
            return stack.enter_context(Server(bench, tmp_path / f"virtual-{id(bench):x}.toml").running())

        yield serve
