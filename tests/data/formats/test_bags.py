"""ROS bags of both versions, written here with the library that reads them."""

import sqlite3
import sys
import tracemalloc
from contextlib import closing, contextmanager

import numpy as np
import pytest
from click.testing import CliRunner

from softtwin.data.readers import read_table
from softtwin.errors import SofttwinError

pytest.importorskip("rosbags")
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

START = 1_700_000_000


class Recorder:
    def __init__(self, writer, is_ros1):
        self.writer, self.is_ros1, self.connections = writer, is_ros1, {}
        self.store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
        self.store.register(get_types_from_msg("uint8 OPEN=1\nfloat32[] kpa\nstring note", "rig/msg/Valves"))
        if is_ros1:
            self.store.register(
                get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage")
            )

    def make(self, kind, *fields):
        return self.store.types[kind.replace("/", "/msg/")](*fields)

    def header(self, time, frame="world"):
        stamp = self.make("builtin_interfaces/Time", *divmod(round(time * 1e6) * 1000, 10**9))
        return self.make("std_msgs/Header", *[0] * self.is_ros1, stamp, frame)

    def pose(self, kind, point, x, y, angle):
        turn = np.sign(np.sin(40 * angle + 1)) * np.array([0, 0, np.sin(angle / 2), np.cos(angle / 2)])  # Either sign.
        parts = self.make(f"geometry_msgs/{point}", x, y, 0.0), self.make("geometry_msgs/Quaternion", *turn)
        return self.make(f"geometry_msgs/{kind}", *parts)

    def transform(self, time, parent, child, *pose):
        return self.make(
            "geometry_msgs/TransformStamped",
            self.header(START + time, parent),
            child,
            self.pose("Transform", "Vector3", *pose),
        )

    def write(self, topic, time, kind, *fields):
        message = self.make(kind, *fields)
        kind = message.__msgtype__
        if topic not in self.connections:
            self.connections[topic] = self.writer.add_connection(topic, kind, typestore=self.store)
        raw = (self.store.serialize_ros1 if self.is_ros1 else self.store.serialize_cdr)(message, kind)
        self.writer.write(self.connections[topic], START * 10**9 + round(time * 1e6) * 1000, raw)


@contextmanager
def recording(folder, kind):
    path = folder / ("run.bag" if kind == "bag" else "run")
    plugin = rosbag2.StoragePlugin.MCAP if "mcap" in kind else rosbag2.StoragePlugin.SQLITE3
    with rosbag1.Writer(path) if kind == "bag" else rosbag2.Writer(path, version=9, storage_plugin=plugin) as writer:
        yield Recorder(writer, kind == "bag"), path / f"run{kind}" if kind.startswith(".") else path


def record_run(bag, skew=0.0):
    """Pressure at 100 Hz, commands now and then, and a pose at 25 Hz that arrives 20 ms late and is lost for 1 s."""
    for step in range(301):
        time = step / 100
        bag.write("/rig/pressure", time, "std_msgs/Float64", 10 * time)
        if step % 100 == 0:
            bag.write("/rig/valves", time, "rig/Valves", np.array([0, step / 10], "f4"), "step")
        if step % 4 == 0 and not 100 < step < 200:
            pose = bag.pose("Pose", "Point", 0.1 * np.cos(time / 2), 0.1 * np.sin(time / 2), time)
            bag.write("/mocap/tip", time + 0.02, "geometry_msgs/PoseStamped", bag.header(START + time + skew), pose)


RUN = {"robot": "bend", "markers": {"tip": ["/mocap/tip"]}}


@pytest.mark.parametrize("kind", ["bag", "sqlite", "mcap", ".db3", ".mcap"])
def test_topics_come_onto_one_clock_and_gaps_stay(read, tmp_path, kind):
    with recording(tmp_path, kind) as (bag, path):
        record_run(bag)
    log = read(path, columns={"pressure": "/rig/pressure.data [kPa]", "setpoint": "rig/valves/kpa/1 [kPa]"}, **RUN)
    time = np.arange(301) / 100
    np.testing.assert_allclose(log.channels["time"], time, atol=1e-6)
    np.testing.assert_allclose(log.channels["pressures"][:, 0], 1e4 * time)
    np.testing.assert_allclose(log.channels["setpoints"][:, 0], 1e4 * np.floor(time))
    np.testing.assert_allclose(log.channels["pose"][:, 0], np.where((time > 1) & (time < 2), np.nan, time), atol=1e-5)
    assert log.notes["start_time"] == START


def test_stamps_from_another_clock_are_shifted(read, tmp_path, caplog):
    with recording(tmp_path, "mcap") as (bag, path):
        record_run(bag, skew=500.0 - START)
    log = read(path, columns={"pressure": "/rig/pressure [kPa]"}, **RUN)
    np.testing.assert_allclose(log.channels["pose"][10:90, 0], log.channels["time"][10:90] - 0.02, atol=1e-5)
    assert "/mocap/tip is stamped by another clock" in caplog.text


@pytest.mark.parametrize("kind", ["bag", "mcap"])
def test_frames_of_tf_are_chained(read, tmp_path, kind):
    time = np.arange(50) / 50
    with recording(tmp_path, kind) as (bag, path):
        bag.write("/tf_static", 0, "tf2_msgs/TFMessage", [bag.transform(0, "cart", "base", 0.0, 0.5, 0.0)])
        for t in time:
            moves = [
                bag.transform(t, "world", "cart", t, 2.0, 0.7 * t),
                bag.transform(t, "base", "tip", 0.1, 0.05 * t, t),
            ]
            bag.write("/tf", t, "tf2_msgs/TFMessage", moves)
            bag.write(
                "/tip", t, "geometry_msgs/PointStamped", bag.header(START + t), bag.make("geometry_msgs/Point", 1, 2, 3)
            )
    log = read(path, robot="bend", markers={"base": ["base"], "tip": ["tip"]})
    np.testing.assert_allclose(log.channels["pose"][:, 0], time, atol=1e-9)
    np.testing.assert_allclose(log.channels["tip"], np.column_stack([0.1 + 0 * time, 0.05 * time]), atol=1e-9)
    in_world = np.column_stack([time - 0.5 * np.sin(0.7 * time), 2 + 0.5 * np.cos(0.7 * time), 0 * time])
    np.testing.assert_allclose(log.channels["markers"][:, log.names.index("base")], in_world, atol=1e-9)


@pytest.mark.parametrize(
    ("start", "unit", "gauge"), [(101325, "", 0), (101325, " [Pa]", 0), (101325, " [Pa(g)]", 101325), (200, "", 200)]
)
def test_a_fluid_pressure_is_absolute_unless_it_is_plainly_gauge(read, tmp_path, caplog, start, unit, gauge):
    with recording(tmp_path, "bag") as (bag, path):
        for step in range(30):
            bag.write("/p", step / 10, "sensor_msgs/FluidPressure", bag.header(0), start + 4e3 * step, 0.0)
    log = read(path, columns={"pressure": f"/p.fluid_pressure{unit}"})
    np.testing.assert_allclose(log.channels["pressures"][:, 0], gauge + 4e3 * np.arange(30))
    assert "is a FluidPressure" in caplog.text


def test_images_are_not_read(read, tmp_path, caplog):
    with recording(tmp_path, "bag") as (bag, path):
        for step in range(30):
            image = bag.header(step), 1000, 1000, "mono8", 0, 1000, np.zeros(10**6, np.uint8)
            bag.write("/camera", step / 10, "sensor_msgs/Image", *image)
            bag.write("/gauge", step / 10, "sensor_msgs/FluidPressure", bag.header(0), 1e3 * step, 0.0)
    read(path, columns={"pressure": "/gauge.fluid_pressure"})  # This loads the modules.
    tracemalloc.start()
    log = read(path, columns={"pressure": "/gauge.fluid_pressure"})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert log.channels["pressures"][-1] == 29e3 and peak < 10e6 and "not read: /camera" in caplog.text


def test_a_field_in_capitals_is_a_column_and_a_constant_is_not(tmp_path):
    with recording(tmp_path, "bag") as (bag, path):
        bag.store.register(get_types_from_msg("uint8 OPEN=1\nfloat64 P1", "rig/msg/Gauge"))
        for step in range(3):
            bag.write("/gauge", step, "rig/Gauge", 1.0)
    assert [column.name for column in read_table(path).columns] == ["/gauge.P1", "time"]


def test_an_old_bag_without_definitions_gives_its_standard_topics(read, tmp_path):
    with recording(tmp_path, ".db3") as (bag, path):
        record_run(bag)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("DROP TABLE message_definitions")
        database.execute("UPDATE schema SET schema_version = 3")
    assert len(read(path, columns={"pressure": "/rig/pressure.data [kPa]"})) == 301
    with pytest.raises(SofttwinError, match="does not define its type rig/msg/Valves"):
        read(path, columns={"pressure": "/rig/valves.kpa.0 [kPa]"})


def test_the_command_takes_a_folder_and_names_what_is_missing(read, tmp_path, monkeypatch):
    from softtwin.cli.importing import import_

    with recording(tmp_path, "sqlite") as (bag, path):
        record_run(bag)
    arguments = [str(path), "--out", str(tmp_path / "o.h5"), "--column", "pressure=/rig/pressure.data [kPa]"]
    assert "301 frames" in CliRunner().invoke(import_, arguments, catch_exceptions=False).output
    with pytest.raises(SofttwinError, match=r"/rig/pressure\.data"):
        read(path, columns={"pressure": "/rig/presure.data [kPa]"})
    monkeypatch.setitem(sys.modules, "rosbags", None)
    with pytest.raises(SofttwinError, match=r"\[ros\]"):
        read(path)
