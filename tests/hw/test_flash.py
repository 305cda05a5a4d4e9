"""Flashing, against stand-ins for st-flash and for the board's drive."""

import threading

import pytest

from softtwin.errors import RigError
from softtwin.hw.board import toolchain
from tests.hw.slow_time import eventually


@pytest.fixture
def image(tmp_path):
    (tmp_path / "DETAILS.TXT").touch()
    (tmp_path / "image").write_bytes(b"firmware")
    return tmp_path / "image"


def flash_to_st_link(image, failure=None):
    """Like an ST-LINK, the drive takes the file, goes away, and comes back with its verdict."""
    drive = image.parent

    def take():
        eventually(lambda: (drive / "softtwin.bin").exists() and (drive / "softtwin.bin").read_bytes())
        threading.Event().wait(0.2)
        for name in ("DETAILS.TXT", "softtwin.bin", "FAIL.TXT"):
            (drive / name).unlink(missing_ok=True)
        threading.Event().wait(0.2)
        if failure:
            (drive / "FAIL.TXT").write_text(failure)
        (drive / "DETAILS.TXT").touch()

    board = threading.Thread(target=take)
    board.start()
    try:
        return toolchain.flash(image, drive)
    finally:
        board.join()


def test_the_drives_verdict_is_awaited_and_an_old_one_is_not_held_against_it(image):
    with pytest.raises(RigError, match=r"refused the firmware: The interface firmware failed$"):
        flash_to_st_link(image, "The interface firmware failed\r\n")
    assert flash_to_st_link(image) is True


def test_a_drive_that_gives_no_verdict_confirms_nothing(image, monkeypatch):
    monkeypatch.setattr(toolchain, "_REMOUNT_TIME", 0.1)
    assert toolchain.flash(image, image.parent) is False


def test_st_flash_holds_the_sleeping_board_in_reset(image, monkeypatch):
    commands = []
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(toolchain, "run_tool", commands.append)
    toolchain.flash(image)
    assert "--connect-under-reset" in commands[0][: commands[0].index("write")]
