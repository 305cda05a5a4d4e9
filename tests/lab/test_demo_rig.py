import numpy as np
import pytest

from softtwin.data import Recording
from softtwin.demos.stages.rig import on_the_rig
from softtwin.errors import MissingExtraError


def test_the_stage_runs_alike_on_both_rigs_and_shows_faults_venting(tmp_path):
    section = on_the_rig(tmp_path, 0)
    with Recording(tmp_path / "arm-on-twin.h5") as twin, Recording(tmp_path / "arm-on-virtual.h5") as virtual:
        assert (twin.header.origin, virtual.header.origin) == ("simulated", "virtual")
        assert np.degrees(twin["true_pose"][:].std()) > 3
        assert np.degrees(abs(twin["true_pose"][:] - virtual["true_pose"][:]).max()) < 0.2
    assert "pose sensor" in section.parts[0]
    assert all(0 < int(delay.split()[0]) <= 150 for _, delay, _ in section.parts[-1].rows)


def test_without_a_c_compiler_it_names_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path)
    monkeypatch.setattr("shutil.which", lambda name: None)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(MissingExtraError, match=r"no C compiler.*\[virtual\]"):
        on_the_rig(tmp_path, 0)
    assert not list(tmp_path.iterdir())
