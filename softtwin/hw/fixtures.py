"""pytest fixtures, which installing softtwin makes available to every test."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest


@pytest.fixture
def virtual_rig() -> Iterator[Callable[..., Any]]:
    """`virtual_rig("arm")` gives a lock-step `VirtualRig`, with any of its arguments. It is closed after the test."""
    from softtwin.hw.virtual import VirtualRig

    with ExitStack() as stack:
        yield lambda twin="arm", **options: stack.enter_context(VirtualRig(twin, **options))


@pytest.fixture
def virtual_server(tmp_path: Path) -> Iterator[Callable[..., Any]]:
    """`virtual_server("arm")` serves a virtual rig in real time. Its `path` is the hardware file for `rig=`."""
    from softtwin.hw.virtual.bench import Bench
    from softtwin.hw.virtual.server import Server

    with ExitStack() as stack:

        def serve(twin: Any = "arm", **options: Any) -> Server:
            bench = Bench(twin, **options)
            return stack.enter_context(Server(bench, tmp_path / f"virtual-{id(bench):x}.toml").running())

        yield serve
