"""The actuator's default models beside the recipe of Mei et al., on held-out samples labelled from synthetic images."""

import time

import numpy as np

from softtwin.agents.spiral_models import PayloadModel, ShapeModel
from softtwin.lab.collect_bend import collect_bend
from softtwin.lab.protocol_bend import Protocol
from softtwin.robots.bend.evaluate import SHAPE_SCORES, score
from softtwin.sim import BendTwin
from tests.references_bend import UNKNOWN_PLANT, payload_bound

HELD_OUT = 900
FOUR_TIMES = BendTwin().replace(camera={"marker_noise": 2e-3}, pneumatics={"sensor": {"noise": 200.0}})
ERRORS = *SHAPE_SCORES, "payload_error_pct"


def collected(twin, samples, seed):
    """Collect samples with one reading for each pressure, so that its error is the sensor's."""
    return collect_bend(None, Protocol(samples=samples, smoothing=0.0), twin, seed)


def print_row(name, sets, held, method="beam", order=2):
    """Return the mean scores of the models that each of these sets gives."""
    start, scores = time.process_time(), []
    for samples in sets:
        models = [kind.train(samples, method, order) for kind in (ShapeModel, PayloadModel)]
        scores.append(score(models[0], held) | score(models[1], held))
    seconds = (time.process_time() - start) / len(sets) / 2
    errors = " | ".join(f"{np.mean([each[key] for each in scores]):.3f}" for key in ERRORS)
    covered = ", ".join(f"{each['coverage_pct']:.1f}" for each in scores if "coverage_pct" in each)
    print(f"| {name}, {len(sets[0])} samples | {errors} | {covered} | {seconds:.1f} s |", flush=True)


def compare(title, twin, small_sets):
    samples, held = collected(twin, 900, 100), collected(twin, HELD_OUT, 101)
    marker_noise = np.nanstd(held.markers[:, 1:4] - held.true_points) / twin.beam.length
    pressure_noise = np.std(held.pressure - held.true_pressure)
    bound = payload_bound(twin, held.true_pressure, held.payload, marker_noise, pressure_noise)
    print(f"{title}: {100 * marker_noise:.3f} % L of marker noise and {pressure_noise:.0f} Pa, as measured.", end=" ")
    print(f"The Cramér-Rao bound on the payload's error is {bound:.3f} %.\n")
    print("| Model | 1/3, % L | 2/3, % L | Tip, % L | Payload, % | Covered, % | Training |\n" + "|---" * 7 + "|")
    print_row("Default", [samples], held)
    if small_sets:
        print_row("Default", [collected(twin, 90, 102 + index) for index in range(small_sets)], held)
    for order in (2, 1):
        print_row(f"Paper, N = {order}", [samples], held, "paper", order)
    print()


def main():
    compare("The default twin", BendTwin(), 0)
    compare("Four times the noise", FOUR_TIMES, 0)
    compare("A plant that the prior does not know", UNKNOWN_PLANT, 5)
