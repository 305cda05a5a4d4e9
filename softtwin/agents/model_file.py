"""Model files: one ONNX file that holds a trained model and its description, and runs without torch."""

import json
import logging
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softtwin.errors import FileError, InvalidValueError
from softtwin.files import FilePath, atomic
from softtwin.rig import Origin

FORMAT_VERSION = 1
MAX_FILE_BYTES = 1 << 30

_KEY = "softtwin"


@dataclass(frozen=True)
class ModelCard:
    """The description of a model, stored as JSON in its file's ONNX metadata."""

    kind: str
    """The kind of model, such as "shape", "payload" or "vision"."""
    robot: str
    origin: Origin
    """The origin of the data that the model was last trained on."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Facts that depend on the kind of model, such as its units, its training range and how it was trained."""


class ModelFile:
    """A model file, run by ONNX Runtime on one thread. If `kinds` are given, a model of another kind is refused."""

    def __init__(self, path: FilePath, *kinds: str) -> None:
        self.path = path
        try:
            if Path(path).stat().st_size > MAX_FILE_BYTES:
                raise InvalidValueError(f"{path} is larger than the {MAX_FILE_BYTES >> 30} GiB limit for a model")
            content = Path(path).read_bytes()
        except OSError as error:
            raise FileError(f"cannot read {path}: {error.strerror}") from None
        self._load(content, kinds)

    def __getstate__(self) -> tuple[FilePath, bytes]:
        """Give a copy the model's bytes, because a session cannot be pickled and the file may have changed."""
        return self.path, self._content

    def __setstate__(self, state: tuple[FilePath, bytes]) -> None:
        self.path, content = state
        self._load(content, ())

    def _load(self, content: bytes, kinds: Sequence[str]) -> None:
        import onnxruntime

        path, self._content = self.path, content
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            self.session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        except Exception:  # ONNX Runtime's errors have no common base.
            raise InvalidValueError(f"{path} is not a whole ONNX model") from None
        try:
            facts = json.loads(self.session.get_modelmeta().custom_metadata_map[_KEY])
            version = facts.pop("format")
            if version > FORMAT_VERSION:
                raise FileError(f"{path} has format {version} and this softtwin reads up to {FORMAT_VERSION}")
            self.card = ModelCard(**facts)
        except (KeyError, TypeError, ValueError, AttributeError):
            raise InvalidValueError(f"{path} is an ONNX model, but softtwin did not make it") from None
        if kinds and self.card.kind not in kinds:
            raise InvalidValueError(
                f"{path} is a {self.card.kind} model for the {self.card.robot} robot; this needs {' or '.join(kinds)}"
            )

    def __call__(self, **inputs: NDArray[Any]) -> list[NDArray[Any]]:
        """Run the model, and return its outputs in the graph's order."""
        return list(self.session.run(None, inputs))


def export_module(
    module: Any,
    inputs: Mapping[str, Any],
    outputs: Sequence[str],
    axes: Mapping[str, Mapping[int, str]] | None = None,
    **options: Any,
) -> Any:
    """Convert a torch module to an ONNX model.

    Args:
        inputs: an example of each input, whose first axis is a batch of two or more.
        axes: for an input, the names of any other axes whose size is free.
        options: further arguments of `torch.onnx.export`.
    """
    import torch

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It lists the optional libraries that it lacks.
    free = [{0: "batch", **(axes or {}).get(name, {})} for name in inputs]
    sizes = {name: torch.export.Dim(name) for each in free for name in each.values()}
    examples = tuple(torch.as_tensor(np.asarray(example)) for example in inputs.values())
    with warnings.catch_warnings(action="ignore"):  # The exporter warns about its own internals.
        program = torch.onnx.export(
            module.cpu().eval(),
            examples,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes=tuple({axis: sizes[name] for axis, name in each.items()} for each in free),
            verbose=False,
            **options,
        )
    assert program is not None
    return program.model_proto


def save_model(path: FilePath, model: Any, card: ModelCard, overwrite: bool = False) -> None:
    """Write an ONNX model, with its weights and its card, as one file."""
    for node in model.graph.node:
        del node.metadata_props[:]  # They hold stack traces, with the paths of the machine that trained it.
    model.metadata_props.add(key=_KEY, value=json.dumps({"format": FORMAT_VERSION, **asdict(card)}, allow_nan=False))
    with atomic(path, overwrite) as draft:
        draft.write_bytes(model.SerializeToString())
