import json
from pathlib import Path

import pytest

from softtwin.data.mapping import Mapping, read_log


@pytest.fixture
def read(caplog):
    """Read a path, or a file in cases/ by its name. What the import says is in `caplog.text`."""
    caplog.set_level("INFO", "softtwin")

    def read(path, **mapping):
        log = read_log(Path(__file__).parent / "cases" / path, Mapping(**mapping))
        log.names = json.loads(log.notes.get("marker_names", "[]"))
        return log

    return read
