import pickle

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

from softtwin.errors import InvalidValueError, SolverError
from softtwin.physics import Beam, Spiral, fit_spiral

L = 0.15
ALONG = np.linspace(0, L, 13)
FIVE = np.linspace(0, L, 5)


def arc(turn, arcs):
    """The closed form."""
    return L / turn * np.stack([np.sin(turn * arcs / L), 1 - np.cos(turn * arcs / L)], axis=-1)


def traced(coefficients, arcs, base_angle=0.0):
    """The paper's equation 1, by SciPy."""

    def rates(s, state):
        return np.cos(state[2]), np.sin(state[2]), np.polynomial.polynomial.polyval(s, coefficients)

    return solve_ivp(rates, (0, L), (0, 0, base_angle), "DOP853", arcs, rtol=1e-12, atol=1e-14).y.T


def curves(order, size, count=300):
    random = np.random.default_rng(order)
    modes = size * random.uniform(-1, 1, (count, order + 1)) / np.arange(1, order + 2) ** 1.5
    return Spiral.from_modes(modes, L, random.uniform(-3, 3, count), random.uniform(-1, 1, (count, 2)))


def gap(fit, curve):
    return abs(fit.position(ALONG) - curve.position(ALONG)).max(axis=(-1, -2)) / L


@pytest.mark.parametrize("coefficients", [[12.0], [20.0, -150.0], [14.0, -40.0, 300.0], [5.0, 90.0, -400.0, 2000.0]])
def test_it_recovers_the_coefficients_of_an_integrated_curve(coefficients):
    fit = fit_spiral(traced(coefficients, ALONG, 0.4)[:, :2], ALONG, len(coefficients) - 1)
    np.testing.assert_allclose(fit.coefficients, coefficients, rtol=1e-6)
    assert fit.base_angle == pytest.approx(0.4) and fit.residual < 1e-9 * L and fit.length == L


@pytest.mark.parametrize("size", [1e-3, 0.1, 3.0, 8.0])
@pytest.mark.parametrize(("order", "markers"), [(0, 3), (1, 4), (2, 4), (2, 5), (3, 5), (4, 9)])
def test_markers_alone_recover_curves_from_near_straight_to_past_a_turn(order, markers, size):
    curve, arcs = curves(order, size), np.linspace(0, L, markers)
    assert gap(fit_spiral(curve.position(arcs), arcs, order), curve).max() < 1e-6


@pytest.mark.parametrize("size", [1e-3, 0.1, 3.0, 8.0])
@pytest.mark.parametrize("order", [0, 1, 2])
def test_the_ends_recover_their_curve_or_its_mirror(order, size):
    curve = curves(order, size)
    fit = fit_spiral(curve.position([0, L]), [0, L], order, curve.base_angle, curve.angle(L))
    assert fit.residual.max() < 1e-9 * L and abs(fit.angle(L) - curve.angle(L)).max() < 1e-8
    assert np.mean(gap(fit, curve) > 1e-6) <= (0.2 if order == 2 else 0)


def test_of_two_mirrored_curves_it_gives_the_smoother_and_a_middle_marker_decides():
    wavy = Spiral.from_modes(np.array([1.0, 0.0, 5.0]), L)
    ends = fit_spiral(wavy.position([0, L]), [0, L], 2, 0.0, 1.0)
    assert ends.residual < 1e-9 * L and abs(ends.modes[2]) < 2.5
    assert gap(fit_spiral(wavy.position(FIVE[::2]), FIVE[::2], 2, 0.0, 1.0), wavy) < 1e-6


def test_it_agrees_with_pyclothoids_when_given_that_length():
    peer = pytest.importorskip("pyclothoids").Clothoid.G1Hermite(0.0, 0.0, 0.2, 0.08, 0.09, 2.0)
    fit = fit_spiral([(0, 0), (0.08, 0.09)], [0, peer.length], 1, 0.2, 2.0)
    np.testing.assert_allclose(fit.coefficients, [peer.KappaStart, peer.dk], rtol=1e-7)


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize(("markers", "angles"), [(2, True), (4, False), (5, True), (9, False)])
@pytest.mark.parametrize("degrees", [370, -370, 360])
def test_an_arc_of_a_turn_or_more_keeps_its_length_and_angle(order, markers, angles, degrees):
    turn, arcs = np.radians(degrees), np.linspace(0, L, markers)
    fit = fit_spiral(arc(turn, arcs), arcs, order, *((0.0, turn) if angles else ()))
    assert fit.length == L and fit.angle(L) - fit.base_angle == pytest.approx(turn)
    np.testing.assert_allclose(fit.position(ALONG), arc(turn, ALONG), atol=1e-6 * L)


def test_a_curve_of_many_turns_is_integrated_more_finely():
    arcs = np.linspace(0, L, 40)
    fit = fit_spiral([arc(40.0, arcs), arc(1.0, arcs)], arcs, 1)
    np.testing.assert_allclose(fit.modes, [(40, 0), (1, 0)], atol=1e-7)


@pytest.mark.parametrize("order", [0, 1, 2])
def test_ends_that_coincide_give_a_closed_loop(order):
    fit = fit_spiral(np.zeros((2, 2)), [0, L], order, 0.0, 2 * np.pi)
    np.testing.assert_allclose(fit.position(ALONG), arc(2 * np.pi, ALONG), atol=1e-6 * L)


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("reach", [1.0, 1.2])
def test_straight_ends_give_zero_curvature_and_what_is_out_of_reach_is_the_residual(order, reach):
    fit = fit_spiral([(0, 0), (reach * L, 0)], [0, L], order, 0.0, 0.0)
    assert abs(fit.curvature(ALONG)).max() < 1e-9 and fit.residual == pytest.approx((reach - 1) * L, abs=1e-12)


def test_a_weighted_fit_is_the_least_squares_one():
    noise, coefficients = L * np.array([1, 1, 20, 2, 1]) * 1e-3, [14.0, -40.0, 300.0]
    exact = traced(coefficients, FIVE)
    points, tip = np.random.default_rng(0).normal(exact[:, :2], noise[:, None]), exact[-1, 2] + 0.02

    def misses(x):
        curve = Spiral(x[:3], L, x[3], x[4:])
        return np.append((curve.position(FIVE) - points) / noise[:, None], (curve.angle(L) - tip) / 0.01)

    best = least_squares(misses, [*coefficients, 0, 0, 0], x_scale="jac", xtol=1e-14, ftol=1e-14).x
    fit = fit_spiral(points, FIVE, 2, tip_angle=tip, noise=noise, angle_noise=0.01)
    assert gap(fit, Spiral(best[:3], L, best[3], best[4:])) < 1e-6
    assert fit.residual == pytest.approx(np.sqrt(((fit.position(FIVE) - points) ** 2).sum(axis=1).mean()))


def test_with_noise_all_markers_beat_the_ends_alone():
    random, arcs = np.random.default_rng(0), np.linspace(0, L, 4)
    true = Beam().equilibrium(random.uniform(20e3, 100e3, 500), random.uniform(0.004, 0.029, 500))
    points, tip = random.normal(true.position(arcs), 0.002 * L), random.normal(true.angle(L), 0.02)
    ends = fit_spiral(points[:, ::3], arcs[::3], 2, 0.0, tip)
    every = fit_spiral(points, arcs, 2, 0.0, tip, noise=0.002 * L, angle_noise=0.02)
    errors = [np.linalg.norm(fit.position(L / 3) - true.position(L / 3), axis=-1).mean() / L for fit in (ends, every)]
    assert errors[1] < 0.0025 and errors[0] > 2 * errors[1]


@pytest.mark.parametrize("marker", [0, 2, 6])
@pytest.mark.parametrize("export", [np.nan, 0.0, None, np.ma.masked])
def test_a_hidden_marker_is_missing_and_never_at_the_origin(export, marker):
    curve, arcs = Spiral([14.0, -40.0, 300.0], L, 0.3, (0.4, 0.2)), ALONG[::2]
    points = curve.position(arcs)
    points = np.ma.array(points) if export is np.ma.masked else points.astype(object)
    points[marker] = export
    assert gap(fit_spiral(points, arcs), curve) < 1e-6


def test_a_batch_equals_its_members():
    random = np.random.default_rng(0)
    points = random.normal(curves(2, 6.0, 12).position(FIVE), 1e-4).reshape(3, 4, 5, 2)
    points[1, 2, 3] = np.nan
    batch = fit_spiral(points, FIVE)
    for index in np.ndindex(3, 4):
        alone = fit_spiral(points[index], FIVE)
        assert np.array_equal(batch[index].modes, alone.modes) and batch[index].residual == alone.residual
    assert fit_spiral(np.zeros((0, 5, 2)), FIVE).shape == (0,)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"points": np.zeros((4, 2))}, "must have shape"),
        ({"points": np.full((5, 2), np.inf)}, "infinity"),
        ({"points": [arc(1, FIVE), arc(1, FIVE) * [[1], [np.nan], [0], [np.nan], [1]]]}, r"\[1\]; markers \[1, 2, 3\]"),
        ({"arc_lengths": FIVE[::-1]}, "must rise"),
        ({"order": 11}, "order"),
        ({"noise": 0.0}, "noise must be above zero"),
        ({"tip_angle": [1.0, 2.0], "base_angle": [0.0] * 3}, "broadcast"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(InvalidValueError, match=message):
        fit_spiral(**{"points": arc(1.0, FIVE), "arc_lengths": FIVE, **changes})


def test_an_angle_in_degrees_is_refused():
    with pytest.raises(SolverError, match="in rad"):
        fit_spiral([(0, 0), (0.01, 0.01)], [0, L], 1, 0.0, 370.0)


def loaded_curves(beam, count=2000):
    """The parts of order 2 of a beam's shapes under random loads."""
    random = np.random.default_rng(5)
    shapes = beam.equilibrium(random.uniform(20e3, 100e3, count), random.uniform(3.61e-3, 29.05e-3, count))
    return Spiral.from_modes(shapes.modes[:, :3].copy(), L, beam.base_angle)


@pytest.mark.parametrize("changes", [{}, {"bending_stiffness": 1.5e-3}, {"base_angle": 0.6}])
def test_a_wrong_curve_from_the_ends_is_flagged_and_the_right_one_is_the_other(changes):
    curve = loaded_curves(Beam(**changes))
    ends, tip = curve.position([0, L]), curve.angle(L)
    fit = fit_spiral(ends, [0, L], 2, curve.base_angle, tip)
    wrong = gap(fit, curve) > 1e-6
    assert wrong.any() and fit.ambiguous[wrong].all()
    assert gap(fit.other, curve)[wrong].max() < 1e-6
    assert abs(fit.other.position([0, L]) - ends).max() < 1e-7 * L and abs(fit.other.angle(L) - tip).max() < 1e-6

    row = wrong.argmax()
    alone = fit_spiral(ends[row], [0, L], 2, curve.base_angle[row], tip[row])
    ends[:] = 0.0  # The result must not depend on the caller's array.
    for each in (alone, fit[row], fit[row:][0], pickle.loads(pickle.dumps(fit))[row]):
        assert each.ambiguous and gap(each.other, curve[row]) < 1e-6


@pytest.mark.parametrize(("order", "markers", "angles"), [(0, 2, 0), (1, 2, 1), (2, 3, 0), (2, 3, 1), (3, 2, 2)])
def test_any_fit_with_few_markers_flags_its_wrong_curves(order, markers, angles):
    curve, arcs = curves(order, 3.0), np.linspace(0, L, markers)
    fit = fit_spiral(curve.position(arcs), arcs, order, *(curve.base_angle, curve.angle(L))[:angles])
    assert fit.ambiguous[gap(fit, curve) > 1e-5].all()


def test_a_fit_that_only_one_curve_meets_is_not_flagged():
    curve = curves(2, 3.0, 4)
    points = curve.position(FIVE[::2])
    points[2, 1] = np.nan
    fit = fit_spiral(points, FIVE[::2], 2, curve.base_angle, curve.angle(L))
    assert fit.ambiguous.tolist() == [False, False, True, False]
    assert np.array_equal(fit.other.modes[~fit.ambiguous], fit.modes[~fit.ambiguous])
    for reach in (1.0, 1.2):
        assert not fit_spiral([(0, 0), (reach * L, 0)], [0, L], 2, 0.0, 0.0).ambiguous
