"""A design's closed forms agree with finite elements, and fill beams, segments and twins consistently."""

import math

import numpy as np
import pytest

import softtwin
from softtwin.errors import InvalidValueError
from softtwin.physics import SILICONES, Beam, HalfRound, PneuNet, Segment, Trunk, Tube
from softtwin.sim import BendTwin, GripperTwin, TrunkTwin, load_twin

RUBBER = {"modulus": 6e5, "density": 1080}
TUBE = Tube(outer_radius=0.01, bore_radius=0.005, bore_offset=0.002, **RUBBER)
THREE = Tube(outer_radius=0.0125, bore_radius=0.004, bore_offset=0.0065, bores=3, **RUBBER)
HALF = HalfRound(inner_radius=0.008, wall=0.002, floor=0.003, **RUBBER)
DESIGNS = pytest.mark.parametrize("design", [TUBE, THREE, HALF, PneuNet(**RUBBER)], ids=lambda each: each.kind)

FILE = """robot = "bend"
[design]
kind = "half-round"
length = "120 mm"
inner_radius = "8 mm"
wall = "2 mm"
silicone = "Dragon Skin 10"
"""
TWO_SEGMENTS = 'robot = "trunk"\n' + 2 * FILE.partition("\n")[2].replace("[design]", "[[design]]")


@pytest.fixture
def elements():
    pytest.importorskip("skfem", reason="needs the [dev] extra")
    from benchmarks import designs

    return designs


def loaded(tmp_path, text):
    (tmp_path / "twin.toml").write_text(text)
    return load_twin(tmp_path / "twin.toml")


def test_the_finite_elements_give_a_plain_tubes_exact_solution(elements):
    cell, _ = elements.tube_cell(elements.plain(TUBE, 0.1))
    bending, axial, moment, _ = cell.linear()
    hole, shift = math.pi * 25, 2 / 3
    exact = math.pi * (10**4 - 5**4) / 4 - hole * 2**2 - 3 * hole * shift**2
    assert (bending, axial) == pytest.approx((exact, 3 * hole), rel=0.015)
    assert moment / (hole * (2 + shift)) == pytest.approx(1 - 2 * elements.POISSON, abs=0.005)


@DESIGNS
def test_a_design_agrees_with_finite_elements(design, elements):
    found = elements.ratios(design)
    assert found == pytest.approx(dict.fromkeys(found, 1.0), abs=0.2 if design.kind == "pneunet" else 0.12)


def test_a_plain_tube_bends_only_as_its_bore_swells(elements):
    tube = elements.plain(TUBE, 0.4)
    assert elements.bend_ratio(tube, tube.working_pressure) == pytest.approx(1, abs=0.15)
    assert elements.plain(TUBE, 0.01).section().moment < 0.03 * TUBE.section().moment


def test_a_pneunet_is_within_a_factor_of_two_of_the_published_bends(elements):
    bends, _ = elements.published_ratios()
    assert (bends > 0.5).all() and (bends < 2).all()


@DESIGNS
def test_a_larger_copy_scales_as_a_solid_does(design):
    sizes = {name: 2 * value for name, value in design if isinstance(value, float) and name not in RUBBER}
    small, large = Beam.from_design(design, 0.1), Beam.from_design(design.replace(**sizes), "200 mm")
    powers = {"radius": 1, "mass": 3, "moment_per_pressure": 3, "bending_stiffness": 4}
    assert {name: math.log2(getattr(large, name) / getattr(small, name)) for name in powers} == pytest.approx(powers)
    assert design.replace(**sizes).chamber_volume(0.2) == pytest.approx(8 * design.chamber_volume(0.1))


@DESIGNS
def test_a_segment_bends_as_the_beam_does(design):
    beam, trunk = (
        Beam.from_design(design, 0.1, gravity=0),
        Trunk(segments=(Segment.from_design(design, 0.1),), gravity=(0, 0, 0)),
    )
    shape = trunk.equilibrium(np.eye(trunk.chambers)[0] * 2e4)
    assert -shape.modes[0, 0, 1] == pytest.approx(beam.equilibrium(2e4).angle(0.1), rel=1e-3)


def test_a_silicone_gives_what_is_left_out():
    tube = TUBE.replace(silicone="Ecoflex 00-30", modulus=None)
    assert tube.rubber == (SILICONES["Ecoflex 00-30"].modulus, 1080)
    assert tube.replace(silicone="Dragon Skin 30").rubber.modulus > 8 * tube.rubber.modulus


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bore_offset": 0.005}, "breaks through"),
        ({"bores": 3}, "overlap"),
        ({"modulus": 0.6}, "SI values"),
        ({"modulus": None}, "or a silicone"),
        ({"silicone": "Dragonskin 30"}, "Did you mean 'Dragon Skin 30'"),
        ({"reinforced": False}, "working_pressure"),
        ({"reinforced": False, "working_pressure": 9e4}, "balloons"),
        ({"reinforced": False, "working_pressure": 30}, 'did you mean "30 kPa"'),
        ({"outer_radius": 10}, 'outer_radius is 10 m.*did you mean "10 mm"'),
    ],
)
def test_an_impossible_tube_is_refused(changes, message):
    with pytest.raises(InvalidValueError, match=message):
        TUBE.replace(**changes)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Beam.from_design(HALF, 70), 'did you mean "70 mm"'),
        (lambda: Beam.from_design(HALF, 0.07, base_angle=-90), 'did you mean "-90 deg"'),
        (lambda: Segment.from_design(HALF, 0.07, mass=12), 'did you mean "12 g"'),
        (lambda: BendTwin.from_design(HALF, 0.07, beam={"mass": 12}), 'did you mean "12 g"'),
        (lambda: Beam.from_design("70 mm", HALF), "a design must be"),
        (lambda: Beam.from_design(PneuNet(**RUBBER), "4 mm"), "less than one chamber"),
        (lambda: TrunkTwin.from_design([THREE] * 2, [0.1] * 3), "each of the 2 designs"),
    ],
)
def test_a_slip_in_the_arguments_is_named(make, message):
    with pytest.raises(InvalidValueError, match=message):
        make()


def test_a_files_design_fills_the_twin_and_limits_its_pressure(tmp_path):
    twin = loaded(tmp_path, FILE + '[beam]\nbase_angle = "-90 deg"\nmass = "30 g"\n')
    design = HalfRound(inner_radius=0.008, wall=0.002, silicone="Dragon Skin 10")
    assert twin == BendTwin.from_design(design, 0.12, beam={"base_angle": -math.pi / 2, "mass": 0.03})
    assert twin.beam.bending_stiffness == Beam.from_design(design, 0.12).bending_stiffness
    assert twin.pneumatics.chamber.volume == pytest.approx(math.pi * 0.008**2 / 2 * 0.12)
    assert twin.pneumatics.max_pressure == pytest.approx(design.highest_pressure(0.12), rel=0.01) != 1e5
    assert loaded(tmp_path, twin.to_toml()) == twin


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FILE.replace('"8 mm"', "8"), "design: inner_radius = 8.0 has no unit"),
        (FILE.replace('"120 mm"', "120"), "design: length = 120.0 has no unit"),
        (FILE.replace('wall = "2 mm"', ""), "design: wall is missing"),
        (FILE.replace("half-round", "halfround"), "Did you mean 'half-round'"),
        (FILE.replace("bend", "arm"), "takes no design"),
        (BendTwin().to_toml() + FILE.partition("\n")[2], "delete them from beam"),
        (FILE + 'base_angle = "90 deg"', r"base_angle belongs under \[beam\]"),
        (TWO_SEGMENTS + "taper = 0.8", r"design 2: taper belongs under \[\[trunk.segments"),
    ],
    ids=range(8),
)
def test_a_faulty_design_table_is_named(text, message, tmp_path):
    with pytest.raises(InvalidValueError, match=message):
        loaded(tmp_path, text)


def test_a_trunk_takes_a_design_for_each_segment_and_a_gripper_one_for_all_fingers(tmp_path):
    table = (
        '[[design]]\nkind = "tube"\nbores = 3\nouter_radius = "12.5 mm"\nbore_radius = "4 mm"\nbore_offset = "6.5 mm"\n'
    )
    table += 'modulus = "0.6 MPa"\ndensity = "1.08 g/cm^3"\n'
    twin = loaded(tmp_path, f'robot = "trunk"\n{table}length = "80 mm"\n{table}length = "60 mm"\n')
    assert twin == TrunkTwin.from_design(THREE, [0.08, 0.06]) and twin.trunk.chambers == 6
    cone = TrunkTwin.from_design(THREE, 0.08, trunk={"segments": [{"taper": 0.5}]}).trunk
    assert cone.mass == pytest.approx(7 / 12 * twin.trunk.segments[0].mass)
    gripper = GripperTwin.from_design(HALF, 0.1, gripper={"fingers": 4})
    assert gripper.pneumatics.chamber.volume == pytest.approx(4 * HALF.chamber_volume(0.1))


@DESIGNS
def test_a_design_is_drawn(design):
    (axes,) = softtwin.plot(design).axes
    assert np.ptp(axes.get_ylim()) == pytest.approx(2e3 * design.section().radius, rel=0.25)


def test_designs_are_drawn_side_by_side():
    (axes,) = softtwin.plot({"tube": TUBE, "half": HALF}).axes
    tube, _, half, _ = (patch.get_xy()[:, 0] for patch in axes.patches)
    assert tube.max() < half.min() and np.ptp(half) == pytest.approx(20) and len(axes.get_legend().texts) == 2


@pytest.mark.slow
def test_calibration_starts_from_a_design_whose_modulus_is_wrong(tmp_path):
    (tmp_path / "design.toml").write_text(FILE)
    real = loaded(tmp_path, FILE + 'modulus = "470 kPa"\n')
    softtwin.excite("bend", tmp_path / "run.h5", real, 30.0, seed=0)
    fitted = softtwin.calibrate("bend", tmp_path / "run.h5", start=tmp_path / "design.toml", residual=False).twin.beam
    assert fitted.bending_stiffness == pytest.approx(real.beam.bending_stiffness, rel=0.1)
    assert fitted.moment_per_pressure == pytest.approx(real.beam.moment_per_pressure, rel=0.1)
