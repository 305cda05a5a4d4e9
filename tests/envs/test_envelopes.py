"""Tasks that follow their robot, checked against the statics and closed forms that they do not use."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import softtwin
from softtwin.agents import Policy
from softtwin.agents.policy import interface_of, trained_settings
from softtwin.cli import main
from softtwin.data import Recording
from softtwin.envs import Envelope, open_task
from softtwin.envs.reach import measured_buckling_load
from softtwin.errors import InvalidValueError
from softtwin.robots.columns import buckling_load
from softtwin.sim import ArmTwin, BendTwin, TrunkTwin, load_twin

TESTS = Path(__file__).parents[1]
POLICY = TESTS / "released/00c8ca6/arm-policy.onnx"


def shared(name):
    return load_twin(TESTS / "robots" / f"{name}.toml")


def references(task, steps=None):
    found = [task.reset(0)[1]["reference"]]
    idle = np.full((task.size, task.layout.action_size), task.idle)
    return np.array(found + [task.step(idle)[2]["reference"] for _ in range(steps or task.episode_steps)])


def test_the_default_robots_keep_their_tasks():
    bend, arm = open_task("BendTrack").envelope, open_task("ArmTrack").envelope
    assert (bend.origin, bend.low, bend.high, bend.payload) == ((0,), (0,), (np.pi / 2,), (3.61e-3, 29.05e-3))
    assert (arm.high, arm.extra_payload, arm.slowdown, arm.rounded) == ((np.radians(25),) * 2, 0.1, 1, False)
    assert open_task("TrunkReach").envelope.payload == (0, pytest.approx(0.145 / 3))


@pytest.mark.parametrize("name", ["bend-upright", "bend-stiff", "bend-tiny-soft", "bend-floppy"])
def test_an_actuators_references_start_at_rest_span_half_its_reach_and_stay_within_it(name):
    twin = shared(name)
    task, beam, top = open_task("BendTrack", 48, twin), twin.beam, twin.pneumatics.max_pressure
    asked, heaviest = references(task), task.envelope.heaviest
    rest, furthest = beam.equilibrium([0, top]).angle(beam.length).ravel()
    weak = beam.replace(
        bending_stiffness=1.2 * beam.bending_stiffness, moment_per_pressure=0.8 * beam.moment_per_pressure
    )
    assert abs(asked[0] - rest).max() < 0.06 * (furthest - rest)
    assert np.ptp(asked) > 0.49 * (furthest - rest)
    lowest, highest = weak.equilibrium([0, top], [task.envelope.payload[0], heaviest]).angle(beam.length).ravel()
    assert lowest - 0.02 < asked.min() and asked.max() < highest
    assert 0 < 9.81 * heaviest < 0.5 * np.pi**2 * beam.bending_stiffness / (4 * beam.length**2)


@pytest.mark.parametrize("kind", ["steps", "ramps", "sines"])
@pytest.mark.parametrize("gain", [1.0, -1.0])
def test_an_actuators_references_leave_its_rest_pose_and_do_not_return(kind, gain):
    task = open_task("BendTrack", 16, shared("bend-stiff").replace(pose_sensor={"gain": gain}), reference=kind)
    shares = gain * (references(task) - task.origin) / task.envelope.span
    assert abs(shares[0]).max() < 1e-9 and shares.min() > -1e-9 and shares.max() <= 1
    assert shares[250:].min() > 0.149
    assert kind == "steps" or abs(np.diff(shares, axis=0)).max() < 0.04


def test_a_weak_arm_is_kept_out_of_the_corners():
    task = open_task("ArmTrack", 48, shared("arm-heavy"))
    asked, envelope = references(task), task.envelope
    shares = asked / np.where(asked > 0, envelope.high, np.negative(envelope.low))
    assert envelope.rounded and np.linalg.norm(shares, axis=2).max() == pytest.approx(1)


def test_a_slow_robot_gets_slower_references_and_longer_episodes():
    slow, quick = (open_task("BendTrack", 24, rig, reference="sines") for rig in (shared("bend-slow-valve"), "twin"))
    speeds = [abs(np.diff(references(each, 500), axis=0)).max() / each.envelope.span for each in (slow, quick)]
    assert speeds[0] < 0.5 * speeds[1] and slow.episode_steps > quick.episode_steps
    assert open_task("BendTrack", 1, shared("bend-slow-valve"), episode_seconds=2).episode_steps == 100


def test_buckling_loads_agree_with_closed_forms():
    pieces = np.full(40, 1 / 40), np.full(40, 1 / 0.8), np.full(40, 1 / 40 / 1.1)
    assert 9.81 * buckling_load(*pieces, 0.0) == pytest.approx(np.pi**2 / 4, rel=1e-3)
    assert buckling_load(*pieces, 7.8) > 0 == buckling_load(*pieces, 7.9)  # Greenhill's 7.837.
    arm = ArmTwin().arm
    toppling = arm.stiffness / (9.81 * arm.length) - arm.mass * arm.center_of_mass
    assert measured_buckling_load(ArmTwin(), 0.1) == pytest.approx(0.8**2 * toppling, rel=0.02)


@pytest.mark.parametrize("name", ["trunk-one", "trunk-three"])
def test_a_trunks_paths_start_at_rest_and_are_within_reach(name):
    twin = shared(name)
    task, top = open_task("TrunkTrack", 6, twin), twin.pneumatics.max_pressure
    asked = references(task, 300)
    np.testing.assert_allclose(asked[0, 0], twin.trunk.equilibrium(np.zeros(twin.trunk.chambers)).tip, atol=1e-3)
    assert twin.reach(asked[100::100].reshape(-1, 3), task.envelope.heaviest).distance.max() < 0.003 * twin.trunk.length
    sideways = twin.trunk.equilibrium(np.resize([top, 0, 0], twin.trunk.chambers)).tip[0]
    assert task.envelope.span > abs(sideways) and task.action_space.shape == (twin.trunk.chambers,)
    assert abs(np.diff(asked, axis=0)).max() < 0.04 * task.envelope.span
    circle = asked[150:, 0, :2]
    assert np.ptp(np.linalg.norm(circle, axis=1)) < 0.05 * np.linalg.norm(circle[0])


def test_trunk_track_prints_the_rms_distance(tmp_path):
    line = f"run TrunkTrack --controller pi-ff --reference eights --seconds 4 --json --out {tmp_path / 'run.h5'}"
    printed = json.loads(CliRunner().invoke(main, line, catch_exceptions=False).stdout)
    with Recording(tmp_path / "run.h5") as run:
        distances = np.linalg.norm(run["true_pose"][:] - run["reference"][:], axis=1)
    assert printed["error_mm"] == pytest.approx(1e3 * np.sqrt(np.mean(distances**2)))
    assert printed["error_pct"] == pytest.approx(printed["error_mm"] / 3) and printed["error_pct"] < 4


@pytest.mark.parametrize("task", ["TrunkTrack", "TrunkReach"])
def test_compare_takes_the_trunks_tasks(task, tmp_path):
    entries = softtwin.compare(task, ["pi-ff", "idle"], episodes=1, workers=1, out=tmp_path / "report.html")
    assert entries[0].scores["error_mm"] < 0.2 * entries[1].scores["error_mm"]


def test_a_reference_out_of_reach_is_reported():
    def held(pose):
        return lambda times: np.zeros((*times.shape, 1)) + pose

    assert "out of reach" in open_task("BendTrack", 1, shared("bend-stiff"), reference=held(1.0)).warnings[0]
    assert not open_task("BendTrack", 1, shared("bend-stiff"), reference=held(0.3)).warnings
    assert "out of reach" in open_task("TrunkTrack", reference=held([0, 0, 0.2])).warnings[0]  # Inside its shell.
    assert not open_task("TrunkTrack", reference=held([0.08, 0, 0.3])).warnings


@pytest.mark.parametrize(
    ("task", "twin", "offset"),
    [
        ("BendTrack", BendTwin(), 6.5),
        ("BendTrack", BendTwin().replace(beam={"base_angle": 1.0}), -0.4),
        ("ArmTrack", ArmTwin(), (1.0, -2.0)),
        ("TrunkTrack", TrunkTwin(), (0.5, -1.0, 2.0)),
        ("TrunkReach", TrunkTwin(), (0.5, -1.0, 2.0)),
    ],
)
def test_a_sensor_with_an_offset_and_the_other_sign_changes_no_score(task, twin, offset):
    turned = twin.replace(pose_sensor={"offset": offset, "gain": -1.0})
    usual, mirrored = (softtwin.run(task, "pi-ff", each, envs=12, seconds=6) for each in (twin, turned))
    assert mirrored.scores == pytest.approx(usual.scores, rel=0.35) and not mirrored.warnings
    envelopes = [open_task(task, 1, each).envelope for each in (twin, turned)]
    np.testing.assert_allclose(envelopes[1].origin, np.subtract(offset, envelopes[0].origin), atol=1e-6)
    np.testing.assert_allclose(envelopes[1].low, np.negative(envelopes[0].high), atol=1e-6)


def test_the_limit_on_a_reference_is_in_the_bodys_frame():
    turned = ArmTwin().replace(pose_sensor={"offset": 2.0, "gain": -1.0})
    assert not open_task("ArmTrack", 1, turned, reference=lambda times: np.full((*times.shape, 2), 2.2)).warnings
    with pytest.raises(InvalidValueError, match=r"limit of 55\.0 deg.*around the origin"):
        open_task("ArmTrack", 1, turned, reference=lambda times: np.zeros((*times.shape, 2)))


def test_a_policy_keeps_the_envelope_of_its_training():
    heavy = shared("arm-heavy")
    trained, fitted = open_task("ArmTrack", 1, heavy, **trained_settings(POLICY)), open_task("ArmTrack", 1, heavy)
    assert trained.envelope.high == (np.radians(25),) * 2 and fitted.scale < 0.95 * trained.scale
    assert Envelope(**json.loads(json.dumps(interface_of(fitted)))["envelope"]) == fitted.envelope

    def sines(times):
        return 0.2 * np.sin(times[..., None] * [1, 2])

    # In an env with another scale it sees the same observations, so it moves the arm in the same way.
    other = open_task("ArmTrack", 1, heavy, reference=sines)
    rescaled = softtwin.run("ArmTrack", Policy(POLICY, other), heavy, 3, reference=sines)
    assert rescaled.rmse_deg == pytest.approx(
        softtwin.run("ArmTrack", POLICY, heavy, 3, reference=sines).rmse_deg, rel=0.01
    )


def test_an_envelope_of_another_robot_is_reported_or_refused():
    assert open_task("BendTrack", 1, shared("bend-stiff"), envelope=open_task("BendTrack").envelope).warnings
    with pytest.raises(InvalidValueError, match="axes"):
        open_task("ArmTrack", envelope=open_task("BendTrack").envelope)
