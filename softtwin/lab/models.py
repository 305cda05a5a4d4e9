"""Using a model file, whichever robot it is for. Each robot's code is loaded only when it is needed."""

from typing import Any

from softtwin.agents.model_file import ModelFile
from softtwin.envs.sensing import Estimator
from softtwin.files import FilePath

_KINDS = ("shape", "payload", "vision")


def load_estimator(path: FilePath) -> Estimator:
    """What an env takes as `estimator=`, for a single robot. A camera that fails makes it raise."""
    if ModelFile(path, *_KINDS).card.kind == "vision":
        from softtwin.agents.vision import VisionEstimator
        from softtwin.agents.vision_health import Guarded

        return Guarded(VisionEstimator(path))
    from softtwin.agents.spiral_models import load_model

    return load_model(path)


def evaluate(model: FilePath, data: FilePath) -> dict[str, Any]:
    """The model's errors on a data set."""
    if ModelFile(model, *_KINDS).card.kind == "vision":
        from softtwin.robots.arm import evaluate as evaluate_arm

        return evaluate_arm.evaluate(model, data)
    from softtwin.robots.bend import evaluate as evaluate_bend

    return evaluate_bend.evaluate(model, data)
