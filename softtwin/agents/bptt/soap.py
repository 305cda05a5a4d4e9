"""The optimiser SOAP (Vyas et al., 2024), which is Adam in the eigenbases of each weight matrix's gradients."""

from collections.abc import Iterable
from typing import Any

import torch

_MOMENTUM, _MEMORY, _REFRESH = 0.9, 0.99, 20
"""The decay of the first moment and of the second ones, and the steps for which the eigenbases are kept."""


class Soap(torch.optim.Optimizer):
    """Trains small networks with correlated inputs in far fewer steps than Adam."""

    def __init__(self, parameters: Iterable[torch.Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Move every parameter that has a gradient."""
        for group in self.param_groups:
            for weights in group["params"]:
                if weights.grad is not None:
                    direction = _direction(torch.atleast_2d(weights.grad), self.state[weights])
                    weights.sub_(direction.view_as(weights), alpha=group["lr"])


def _direction(gradient: torch.Tensor, state: dict[str, Any]) -> torch.Tensor:
    if not state:
        state.update(count=0, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
        for side, size in zip(("left", "right"), gradient.shape, strict=True):
            state[side], state[f"{side} basis"] = torch.zeros(size, size), torch.eye(size)
    count = state["count"] = state["count"] + 1
    state["left"].addmm_(gradient, gradient.T, beta=_MEMORY)
    state["right"].addmm_(gradient.T, gradient, beta=_MEMORY)
    left, right = state["left basis"], state["right basis"]
    mean = state["mean"].lerp_(gradient, 1 - _MOMENTUM) / (1 - _MOMENTUM**count)
    square = state["square"].lerp_((left.T @ gradient @ right).square(), 1 - _MEMORY) / (1 - _MEMORY**count)
    direction = left @ ((left.T @ mean @ right) / (square.sqrt() + 1e-12)).clamp(-1, 1) @ right.T
    if count % _REFRESH == 2:
        new_left, new_right = (torch.linalg.eigh(state[side].double())[1].float() for side in ("left", "right"))
        state["square"] = (new_left.T @ left).square() @ state["square"] @ (right.T @ new_right).square()
        state["left basis"], state["right basis"] = new_left, new_right
    return torch.as_tensor(direction)
