"""The optimiser SOAP (Vyas et al., 2024), which is Adam in the eigenbases of each weight matrix's gradients."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

_MOMENTUM, _MEMORY, _REFRESH = 0.9, 0.99, 20
"""The decay of the first moment and of the second ones, and the steps for which the eigenbases are kept."""


class Soap(torch.optim.Optimizer):
    """Trains small networks with correlated inputs in far fewer steps than Adam.

    A convolution's weights have three eigenbases: for their outputs, their inputs and their positions. After the
    first steps, a `stride` above 1 updates the bases that many times less often, which makes a step cheaper.
    """

    def __init__(
        self, parameters: Iterable[torch.Tensor], lr: float, weight_decay: float = 0.0, stride: int = 1
    ) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay, "stride": stride})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Move every parameter that has a gradient."""
        for group in self.param_groups:
            for weights in group["params"]:
                if weights.grad is not None:
                    gradient = weights.grad.flatten(2) if weights.ndim > 2 else torch.atleast_2d(weights.grad)
                    direction = _direction(gradient.contiguous(), self.state[weights], group["stride"])
                    weights.mul_(1 - group["lr"] * group["weight_decay"])
                    weights.sub_(direction.view(weights.shape), alpha=group["lr"])


def _direction(gradient: torch.Tensor, state: dict[str, Any], stride: int) -> torch.Tensor:
    """Return Adam's step. Its two moments are kept in the eigenbases."""
    if not state:
        state.update(count=0, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
        state["scatters"] = [gradient.new_zeros(size, size) for size in gradient.shape]
        state["bases"] = [torch.eye(size, device=gradient.device) for size in gradient.shape]
    count = state["count"] = state["count"] + 1
    stride = stride if count > _REFRESH * stride else 1
    if count % stride == 0:
        for axis, scatter in enumerate(state["scatters"]):
            rows = gradient.movedim(axis, 0).flatten(1)
            scatter.addmm_(rows, rows.T, beta=_MEMORY**stride)
    bases = state["bases"]
    projected = _project(gradient, bases)
    mean = state["mean"].lerp_(projected, 1 - _MOMENTUM)
    square = state["square"].lerp_(projected.square_(), 1 - _MEMORY)
    unbiased = (1 - _MEMORY**count) ** 0.5 / (1 - _MOMENTUM**count)
    direction = (square + 1e-24).rsqrt_().mul_(mean).mul_(unbiased).clamp_(-1, 1)
    if count % (_REFRESH * stride) == 2:
        state["bases"] = [torch.linalg.eigh(scatter.double())[1].float() for scatter in state["scatters"]]
        turns = [old.T @ new for old, new in zip(bases, state["bases"], strict=True)]
        state["mean"], state["square"] = _project(mean, turns), _project(square, [turn.square() for turn in turns])
    return _project(direction, [basis.T for basis in bases])


def _project(tensor: torch.Tensor, bases: Sequence[torch.Tensor]) -> torch.Tensor:
    """Express each axis of a tensor, which has two or three, in the columns of its basis."""
    tensor = (bases[0].T @ tensor.flatten(1)).view(tensor.shape)
    if len(bases) == 3:
        tensor = bases[1].T @ tensor
    return tensor @ bases[-1]
