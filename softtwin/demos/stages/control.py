"""The demo's stage in which controllers that were designed on the calibrated twin drive the hidden arm."""

import logging
from pathlib import Path

from softtwin.agents import Policy, controller_for
from softtwin.agents.control.choosing import ControllerChoice
from softtwin.demos.stages.calibration import CALIBRATED, hidden_rig
from softtwin.envs import open_task
from softtwin.errors import MissingExtraError
from softtwin.lab.compare import compare, section
from softtwin.lab.reports.html import Picture, Section
from softtwin.robots import arm
from softtwin.sim import ArmTwin

_STEPS, _EPISODES = 1_000_000, 3
_NAMES = {"pi": "PI", "pi-ff": "PI with feedforward", "mpc": "MPC", "policy": "a learned policy"}


def sim_to_real(folder: Path, seed: int) -> Section:
    """Train on the calibrated twin, and compare controllers on the hidden arm. It uses the files of earlier stages."""
    twin, model = ArmTwin.load(folder / CALIBRATED), folder / "vision.onnx"
    known, estimator = open_task(arm.TRACK.id, rig=twin), model if model.exists() else None
    controllers: dict[str, ControllerChoice] = {name: controller_for(name, known) for name in ("pi", "pi-ff", "mpc")}
    try:
        from softtwin.lab.train_policy import learning_plot, train
    except MissingExtraError as error:
        logging.getLogger("softtwin").warning("No policy is trained: %s", error)
        training: str | Picture = f"No policy was trained: {error}"
    else:
        trained = train(arm.TRACK.id, folder / "policy.onnx", twin, steps=_STEPS, seed=seed)
        controllers["policy"] = policy = Policy(trained.out, known)
        caption = f"The policy trained for {trained.seconds:.0f} s on randomised copies of the calibrated twin."
        training = Picture.of_figure(learning_plot(policy.details["curve"]), caption)

    rigs = {"hidden arm": hidden_rig(seed, twin, cameras=estimator is not None)}
    entries = compare(arm.TRACK.id, controllers, rigs, _EPISODES, seed, estimator=estimator)
    errors = ", ".join(f"{each.scores['rmse_deg']:.2f}° for {_NAMES[each.controller]}" for each in entries)
    sensor = "the cameras inside its bellows alone" if estimator else "its pose sensor"
    text = (
        f"Each controller knows only {CALIBRATED}. It drives the arm with the hidden parameters, using {sensor}. "
        "The scores use the true pose, and all are simulated."
    )
    return Section(
        "Control it from the calibrated twin",
        [text, *section(entries, _EPISODES).parts, training],
        f"Controllers that know only that twin then drive the hidden arm, using {sensor}. The RMS tracking error "
        f"is {errors}." + f" {training}" * isinstance(training, str),
    )
