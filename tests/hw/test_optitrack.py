"""The OptiTrack driver, against a mock of Motive on loopback."""

import sys
import time
from contextlib import ExitStack, closing

import pytest

from softtwin.hw.mocap.driver import BodyTracker
from tests.hw.motive import FORGETS_AFTER, GROUP, LOOPBACK, Motive, loopback_socket
from tests.hw.slow_time import eventually
from tests.hw.test_mocap import setup_of

TIP, WAND = [0.25, -0.5, 1.5], [3.0, 2.0, 1.0]
BODIES = {"wand": (4, WAND, True), "tip": (7, TIP, True)}


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def connect(host=LOOPBACK, body="tip", bodies=BODIES, **server):
            motive = stack.enter_context(closing(Motive(bodies, **server)))
            setup = setup_of(driver="optitrack", host=host, body=body)
            return motive, stack.enter_context(closing(BodyTracker(setup, port_command=motive.port)))

        yield connect


def sees(tracker, position):
    return eventually(lambda: tracker.read() and tracker.read().value.tolist() == position)


@pytest.mark.parametrize("multicast", [False, True], ids=["unicast", "multicast"])
@pytest.mark.parametrize("version", [(3, 0), (3, 1), (4, 0), (4, 1), (4, 2), (4, 3), (5, 0)], ids=str)
def test_each_version_gives_the_named_body(connect, version, multicast):
    assert sees(connect(version=version, multicast=multicast)[1], TIP)


def test_a_host_name_serves_and_no_extra_is_needed(connect, monkeypatch):
    monkeypatch.setitem(sys.modules, "motioncapture", None)
    assert sees(connect("localhost")[1], TIP)


def test_keep_alives_hold_a_unicast_stream_open(connect):
    motive, tracker = connect()
    first, connections = eventually(tracker.read), motive.connections
    assert eventually(lambda: tracker.read().time > first.time + 1.5 * FORGETS_AFTER)
    assert motive.connections == connections


def test_an_untracked_body_gives_no_stale_position(connect):
    _, tracker = connect(bodies={"tip": (7, TIP, False)})
    assert eventually(lambda: tracker.trouble.endswith("its markers are hidden")) and tracker.read() is None


def test_a_wrong_name_lists_the_bodies(connect):
    _, tracker = connect(body="Tip")
    assert eventually(lambda: "the stream has 'wand', 'tip'" in tracker.trouble)


def test_a_body_is_followed_by_name_when_the_ids_change(connect):
    motive, tracker = connect()
    assert sees(tracker, TIP)
    motive.change({"wand": (7, WAND, True), "tip": (4, [1.0, 1.0, 1.0], True)})
    assert sees(tracker, [1.0, 1.0, 1.0])


@pytest.mark.skipif(sys.platform != "linux", reason="needs a second loopback address")
def test_another_motive_in_the_same_multicast_group_is_ignored(connect):
    motive, tracker = connect(multicast=True, bodies={"tip": (7, TIP, False)})
    assert eventually(lambda: tracker.trouble.endswith("hidden"))
    with loopback_socket(address="127.0.0.2") as other:
        for _ in range(30):
            other.sendto(motive.frame({"tip": (7, WAND, True)}), (GROUP, motive.data_port))
            time.sleep(0.01)
    assert tracker.read() is None


def test_silence_is_explained_and_a_restarted_motive_is_found(connect):
    motive, tracker = connect(version=(3, 1))
    assert sees(tracker, TIP)
    motive.live = False
    assert eventually(lambda: "Motive answers, but its unicast stream" in tracker.trouble)
    motive.close()
    assert eventually(lambda: "Motive does not answer" in tracker.trouble)
    with closing(Motive({"tip": (1, WAND, True)}, port=motive.port)):
        assert sees(tracker, WAND)


def test_an_old_motive_is_refused_by_its_version(connect):
    _, tracker = connect(version=(2, 10))
    assert eventually(lambda: "NatNet 2.10" in tracker.trouble) and "crashed" not in tracker.trouble
