"""A network that stands in for the twin's derivatives. Its predictions are never used, only their slopes."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import linear, silu

LAGS = 3
"""The number of past steps that the network sees."""
_WIDTH = 64
_RIDGE = 1e-5
"""The variance below which a combination of the inputs is not magnified any further."""


class Surrogate(torch.nn.Module):
    """Predicts a robot's next true pose and pressures, from its plant and its last poses, pressures and actions.

    It is a linear model of all the plants together, plus a network for what that leaves.
    """

    def __init__(self, outputs: int, actions: int, parameters: int) -> None:
        super().__init__()
        inputs = LAGS * (outputs + actions)
        self.mean, self.whitening = torch.nn.Buffer(torch.zeros(inputs)), torch.nn.Buffer(torch.eye(inputs))
        self.slopes, self.offset = torch.nn.Buffer(torch.zeros(inputs, outputs)), torch.nn.Buffer(torch.zeros(outputs))
        self.residual = torch.nn.Buffer(torch.ones(outputs))
        self.usual_plant, self.per_spread = (torch.nn.Buffer(torch.zeros(parameters)) for _ in range(2))
        self.first, self.plant = torch.nn.Linear(inputs, _WIDTH), torch.nn.Linear(parameters, _WIDTH, bias=False)
        self.second, self.last = torch.nn.Linear(_WIDTH, _WIDTH), torch.nn.Linear(_WIDTH, outputs)
        torch.nn.init.zeros_(self.last.weight)

    def fit_linear(self, pasts: Tensor, plants: Tensor, outputs: Tensor) -> None:
        """Set the linear model and the scales from the first samples."""
        self.mean[:], self.usual_plant[:] = pasts.mean(0), plants.mean(0)
        spread = plants.double().std(0)
        self.per_spread[:] = torch.where(spread > 1e-6 * self.usual_plant.abs(), 1 / spread, 0.0)
        centred = (pasts - self.mean).double()
        variances, directions = torch.linalg.eigh(centred.T @ centred / len(centred))
        self.whitening[:] = directions / (variances + _RIDGE).sqrt()
        self.slopes[:] = (
            directions / (variances + _RIDGE**2) @ directions.T @ (centred.T @ outputs.double()) / len(pasts)
        )
        self.offset[:] = outputs.mean(0) - self.mean @ self.slopes
        self.residual[:] = (outputs - self.offset - pasts @ self.slopes).std(0) + 1e-6

    def loss(self, pasts: Tensor, plants: Tensor, outputs: Tensor) -> Tensor:
        """The error of the predictions, as a share of the linear model's on the first samples."""
        hidden = self.first((pasts - self.mean) @ self.whitening) + self._of_plants(plants)
        wanted = (outputs - self.offset - pasts @ self.slopes) / self.residual
        return torch.nn.functional.smooth_l1_loss(self.last(silu(self.second(silu(hidden)))), wanted, beta=0.1)

    @torch.no_grad()
    def frozen(self, plants: Tensor) -> Callable[[Tensor], Tensor]:
        """A quick function of the robots' pasts that has the slopes of the prediction, and trains no weights."""
        first = self.whitening @ self.first.weight.T
        shift = self.first.bias - self.mean @ first + self._of_plants(plants)
        second, last = (self.second.weight.detach(), self.second.bias.detach()), self.last.weight.T * self.residual
        return lambda past: torch.addmm(past @ self.slopes, silu(linear(silu(shift.addmm(past, first)), *second)), last)

    def _of_plants(self, plants: Tensor) -> Tensor:
        return torch.as_tensor(self.plant((plants - self.usual_plant) * self.per_spread))
