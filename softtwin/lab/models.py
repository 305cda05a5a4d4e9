"""Using a model file, whichever robot it is for. Each robot's code is loaded only when it is needed."""

from typing import Any

from softtwin.agents.model_file import ModelFile
from softtwin.envs.sensing import Estimator
from softtwin.errors import InvalidValueError
from softtwin.files import FilePath
from softtwin.registry import find_robot


def load_estimator(path: FilePath) -> Estimator:
    """Open a model file as the `estimator=` of a single env. The estimator raises an error if a camera fails."""
    return _function(path, "load_estimator")(path)


def evaluate(model: FilePath, data: FilePath) -> dict[str, Any]:
    """Return a model's errors on a data set."""
    return _function(model, "evaluate")(model, data)


def _function(path: FilePath, name: str) -> Any:
    """The function of this name in the record of the model's robot."""
    card = ModelFile(path).card
    if card.kind == "policy" or not (function := getattr(find_robot(card.robot), name)):
        raise InvalidValueError(f"{path} is a {card.kind} model for the {card.robot} robot; this needs an estimator")
    return function
