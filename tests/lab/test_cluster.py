"""Two Ray nodes on loopback."""

import importlib.util
import socket
import tempfile
import threading
import time
from dataclasses import dataclass

import numpy as np
import pytest
from click.testing import CliRunner

from softtwin.cli import main
from softtwin.data import Recording
from softtwin.lab.parallel.shards import map_shards
from softtwin.robots.arm.collect import collect

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the [cluster] extra"),
    pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"),
]


@pytest.fixture(scope="module")
def ray():
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:  # Short: it holds sockets.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Take 127.0.0.1, and look for no route outside.
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("HOME", folder)  # For the cluster's token.
        import ray
        import ray.cluster_utils

        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER
        # Even with no dashboard and no usage statistics, this server asks cloud metadata addresses where it is.
        patch.setattr(ray._private.node.Node, "start_api_server", lambda *_, **__: None)
        yield ray


@pytest.fixture(scope="module")
def cluster(ray):
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "include_log_monitor": False}
    head = {"include_dashboard": False, "no_monitor": True, "_system_config": {"health_check_period_ms": 500}}
    cluster = ray.cluster_utils.Cluster()
    try:
        cluster.add_node(**node, **head)
        cluster.add_node(**node)
        yield cluster
    finally:
        cluster.shutdown()


def test_data_from_the_cluster_are_those_from_here(cluster, tmp_path):
    collect(tmp_path / "here.h5", 600, randomize=True, workers=1)
    arguments = ["collect", "arm", "--samples", "600", "--randomize", "--out", str(tmp_path / "there.h5")]
    result = CliRunner().invoke(main, [*arguments, "--ray", cluster.address, "--json"])
    assert result.stdout.startswith('{"out"'), result.output
    with Recording(tmp_path / "here.h5") as here, Recording(tmp_path / "there.h5") as there:
        assert all(np.array_equal(here[name], there[name]) for name in here.units)


def test_a_node_that_is_killed_midway_loses_nothing(ray, cluster, tmp_path):
    (node,) = cluster.worker_nodes
    doomed, busy = node.node_id, tmp_path / "busy"

    @dataclass
    class Squares:
        def __call__(self, shard):
            here = ray.get_runtime_context().get_node_id()
            if here == doomed:
                busy.touch()
                time.sleep(600)
            while not busy.exists():
                time.sleep(0.01)
            return {"square": np.array(shard**2)}

    with map_shards(Squares(), range(8), cluster.address, tmp_path / "out") as results:
        killer = threading.Thread(target=kill_when, args=(busy, cluster, node), daemon=True)
        killer.start()
        assert [int(each["square"]) for each in results] == [n**2 for n in range(8)]
        killer.join()
    assert not cluster.worker_nodes


def kill_when(file, cluster, node):
    while not file.exists():
        time.sleep(0.01)
    cluster.remove_node(node, allow_graceful=False)


def test_a_wrong_address_gets_one_line_at_once(ray, tmp_path):
    arguments = ["collect", "arm", "--samples", "9", "--out", str(tmp_path / "a.h5"), "--ray"]
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for address, cause in (
            (f"127.0.0.1:{deaf.getsockname()[1]}", "no Ray cluster answers"),
            ("local", "HOST:PORT"),
        ):
            result = CliRunner().invoke(main, [*arguments, address])
            assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)
            assert cause in result.stderr
    assert not list(tmp_path.iterdir())
