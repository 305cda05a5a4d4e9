"""Pictures and films show the right thing, at its true size, and leave Matplotlib as it was."""

import io
import subprocess
import sys
from pathlib import Path

import cv2
import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

import softtwin
from softtwin import Arm, Beam, Trunk, animate, fit_spiral, plot
from softtwin.data.mapping import Mapping
from softtwin.errors import FileError, InvalidValueError
from softtwin.lab.importing.log import import_log
from softtwin.lab.plotting.films import Player
from softtwin.lab.plotting.scene import Scene
from softtwin.physics import Capsule, Gripper, Plane, Segment, Sphere

BEAM = Beam(radius=0.01, gravity=0)
ROBOTS = sorted((Path(__file__).parents[1] / "robots").glob("*.toml"))
RED = (1, 0, 0)


def red_area(figure):
    """The area that is red, in the square of the axes' unit."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba()).astype(int)
    scale = np.linalg.det(figure.axes[0].transData.get_affine().get_matrix())
    return (pixels[..., 0] - pixels[..., 1] > 60).sum() / abs(scale)


def frames_of(path):
    video, frames = cv2.VideoCapture(str(path)), []
    while (frame := video.read()[1]) is not None:
        frames.append(frame)
    return frames, video.get(cv2.CAP_PROP_FPS)


@pytest.mark.parametrize("pressure", [0.0, 1e5])
def test_a_beam_has_its_real_thickness(pressure):
    assert red_area(plot(BEAM.equilibrium(pressure), color=RED)) == pytest.approx(150 * 20 + 50 * np.pi, rel=0.07)


@pytest.mark.parametrize("view", ["xz", "yz"])
def test_a_tapered_trunk_has_its_real_thickness(view):
    trunk = Trunk(segments=(Segment(length=0.1, radius=0.02, taper=0.5),), gravity=(0, 0, 0))
    assert red_area(plot(trunk, view=view, color=RED)) == pytest.approx(100 * 30, rel=0.05)


@pytest.mark.parametrize("gravity", [9.81, -9.81])
def test_the_nearer_solid_hides_the_farther(gravity):
    trunk = Trunk(segments=(Segment(length=0.05, radius=0.005),), gravity=(0, 0, gravity))
    areas = [red_area(plot(trunk, view="xz", color=RED, obstacles=Sphere((0, y, 0.025), 0.04))) for y in (0.1, -0.1)]
    assert areas[gravity < 0] == 0 and areas[gravity > 0] > 400


@pytest.mark.parametrize("path", ROBOTS, ids=lambda path: path.stem)
def test_a_twins_workspace_is_inside_the_axes(path):
    (axes,) = plot(path).axes
    (cloud,) = [each for each in axes.collections if len(each.get_offsets()) > 100]
    for values, limits in zip(cloud.get_offsets().T, (axes.get_xlim(), axes.get_ylim()), strict=True):
        assert min(limits) < values.min() and values.max() < max(limits)


def test_a_motion_leaves_its_tips_path_and_a_batch_does_not():
    motion = BEAM.simulate(np.full((30, 2), [4e4, 8e4]), 0.02)
    paths = [line.get_xydata() for line in plot(motion[5:, 1]).axes[0].lines if len(line.get_xdata())]
    np.testing.assert_allclose(paths, [1e3 * motion[5:, 1].tip])
    assert not any(len(line.get_xdata()) for line in plot(motion[-1]).axes[0].lines)


def test_a_result_brings_its_obstacles_and_the_force_on_it():
    shape = BEAM.equilibrium(6e4, obstacles=[Sphere((0.12, 0.05), 0.02)])
    (axes,) = plot(shape).axes
    tail, head = axes.lines[-1].get_xydata()[:2]
    force = shape.contacts.force[-1]
    np.testing.assert_allclose(head, 1e3 * shape.contacts.point[-1])
    np.testing.assert_allclose((head - tail) / np.linalg.norm(head - tail), force / np.linalg.norm(force))
    assert any(patch.get_path().contains_point((120, 68)) for patch in axes.patches)


def test_a_gripper_is_drawn_with_all_its_fingers():
    gripper = Gripper(finger=BEAM, fingers=2, splay=0, palm_radius=0.05)
    assert red_area(plot(gripper, view="xz", color=RED)) == pytest.approx(2 * (145 * 20 + 50 * np.pi), rel=0.05)


def test_a_fit_shows_its_visible_markers():
    arcs = np.linspace(0, BEAM.length, 6)
    points = BEAM.equilibrium([2e4, 6e4]).position(arcs)
    points[1, 2] = np.nan
    (axes,) = plot(fit_spiral(points, arcs)[1], robot=BEAM).axes
    np.testing.assert_allclose(axes.lines[-1].get_xydata(), 1e3 * np.delete(points[1], 2, axis=0))


def test_it_draws_into_the_callers_axes_with_legends_and_colour_bars():
    figure = Figure()
    flat, deep = figure.add_subplot(121), figure.add_subplot(122, projection="3d")
    assert plot({"low": BEAM.equilibrium(1e4), "$high": BEAM.equilibrium(9e4)}, ax=flat) is figure
    plot([Plane((0, -0.1), (0, 1)), Capsule((0, 0.2), (0.1, 0.2), 0.01)], ax=flat)
    plot(np.radians([[0, 0], [20, 10]]), ax=deep, robot=Arm(), values=[1, 2], label="step")
    assert len(flat.get_legend().texts) == 2 and figure.axes[2].get_ylabel() == "step"
    assert flat.get_ylim()[0] < -100 and flat.get_ylim()[1] > 210 and flat.get_xlim()[1] > 145
    for kind in ("pdf", "svg", "png"):
        figure.savefig(io.BytesIO(), format=kind)


@pytest.mark.parametrize(
    ("what", "options", "message"),
    [
        (np.zeros(2), {}, "robot=arm"),
        (BEAM, {"view": "top"}, "unknown view"),
        (BEAM, {"obstacles": [Sphere((0, 0, 0), 1)]}, "needs 2"),
        (BEAM, {"robot": Trunk()}, "not a shape of a Trunk"),
        (BEAM, {"values": [1, 2]}, "values must have shape"),
        (BEAM, {"view": "3d", "ax": Figure().add_subplot()}, "projection"),
        ([BEAM, "run.h5"], {}, "others of its kind"),
        ([], {}, "from 1 to"),
    ],
)
def test_bad_input_is_named(what, options, message):
    with pytest.raises(InvalidValueError, match=message):
        plot(what, **options)


def test_an_mp4_is_h264_and_plays_in_real_time(tmp_path):
    before = dict(dict.items(matplotlib.rcParams))
    motion = Trunk().simulate(np.tile([6e4, 0, 0, 6e4, 0, 0], (100, 1)), 0.004)
    film = animate(motion, tmp_path / "-a b.mp4")
    frames, rate = frames_of(film.path)
    assert len(frames) == film.frames and len(frames) / rate == pytest.approx(0.4, abs=0.03) and rate == 50
    assert b"avc1" in film.path.read_bytes() and "<video" in film._repr_html_()
    assert (abs(frames[0].astype(int) - frames[-1]) > 50).mean() > 0.005
    assert dict(dict.items(matplotlib.rcParams)) == before
    with pytest.raises(FileError, match="exists"):
        animate(motion, film.path)


def test_a_gif_follows_the_shapes(tmp_path):
    shapes = BEAM.equilibrium(np.linspace(0, 6e4, 4))
    with pytest.raises(InvalidValueError, match="give dt"):
        animate(shapes, tmp_path / "a.gif")
    with Image.open(animate(shapes, tmp_path / "a.gif", dt=0.2, speed=2, color=RED)) as gif:
        heights = []
        for number in range(gif.n_frames):
            gif.seek(number)
            pixels = np.asarray(gif.convert("RGB")).astype(int)
            heights.append(-np.nonzero(pixels[..., 0] - pixels[..., 1] > 200)[0].mean())
            assert gif.info["duration"] == 100
    assert len(heights) == 4 and (np.diff(heights) > 10).all()


def test_a_recording_is_plotted_and_filmed(tmp_path):
    softtwin.run("BendTrack", seconds=1.0, out=tmp_path / "run.h5")
    assert plot(tmp_path / "run.h5").axes[0].get_ylabel() == "tip_angle (deg)"
    assert len(frames_of(animate(tmp_path / "run.h5", tmp_path / "run.mp4", speed=2).path)[0]) in (25, 26)


def test_recordings_share_their_plots(tmp_path):
    paths = {name: tmp_path / f"{name}.h5" for name in ("pi", "pi-ff")}
    results = [softtwin.run("BendTrack", name, seconds=1.0, out=path) for name, path in paths.items()]
    angle = plot(paths).axes[0]
    assert [(line.get_color(), line.get_ls()) for line in angle.lines] == [
        (color, style) for color in ("C0", "C1") for style in ("--", "-")
    ]
    np.testing.assert_array_equal(angle.lines[-1].get_ydata(), plot(paths["pi-ff"]).axes[0].lines[-1].get_ydata())
    with pytest.raises(InvalidValueError, match="out="):
        plot(results[0])


def test_an_imported_log_is_filmed_on_the_given_robot(tmp_path):
    (tmp_path / "log.csv").write_text("t,p,a\n" + "".join(f"{k / 50},{k},{90 + k / 10}\n" for k in range(20)))
    columns = {"time": "t [s]", "pressure": "p [kPa]", "tip_angle": "a [deg]"}
    import_log(tmp_path / "log.csv", tmp_path / "log.h5", Mapping(columns=columns))
    with Image.open(animate(tmp_path / "log.h5", tmp_path / "a.gif", robot=Beam(base_angle="90 deg"))) as gif:
        pixels = np.asarray(gif.convert("RGB")).astype(int)
    rows, columns = np.nonzero(pixels[..., 2] - pixels[..., 0] > 100)
    assert np.ptp(rows) > 5 * np.ptp(columns)
    with pytest.raises(InvalidValueError, match="not 'arm'"):
        animate(tmp_path / "log.h5", tmp_path / "b.gif", robot=Arm())


def test_a_films_trail_passes_through_the_samples_that_it_leaves_out():
    shapes = BEAM.equilibrium(np.linspace(0, 1e5, 21))
    scene = Scene(shapes)
    Player(scene, 0.02 * np.arange(21), np.array([0, 10, 20])).draw(1)
    np.testing.assert_allclose(scene.stage.axes.lines[-1].get_xydata(), 1e3 * shapes[:11].tip)


def test_values_colour_the_results_of_a_list():
    axes, _ = plot([BEAM.equilibrium(each) for each in (0.0, 3e4, 6e4)], values=[0, 1, 4]).axes
    colors = [patch.get_facecolor() for patch in axes.patches[::2]]
    np.testing.assert_allclose(colors, matplotlib.colormaps["viridis"]([0, 0.25, 1]))


def test_a_figure_shows_in_a_notebook_without_pyplot():
    code = "import sys, softtwin; png = softtwin.plot(softtwin.physics.Sphere((0, 0, 0), 1))._repr_png_()"
    subprocess.run(
        [sys.executable, "-c", f"{code}; assert b'PNG' in png and 'matplotlib.pyplot' not in sys.modules"], check=True
    )
