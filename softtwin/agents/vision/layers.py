"""The layers without weights that the vision networks and their guard share."""

from softtwin.errors import MissingExtraError

try:
    import torch
    from torch import Tensor, nn
except ImportError:
    raise MissingExtraError("training a vision estimator", "train") from None

_CELLS = (6, 8)
"""The number of neighbourhoods down and across a frame."""
_LEAST_CONTRAST = 5.0
"""The contrast in grey levels that is added to each neighbourhood's, so that noise is not amplified."""


class LocalContrast(nn.Module):
    """Takes the local mean off frames (n, height, width), and divides them by the local mean deviation.

    That removes a camera's exposure, black level, haze and uneven light, and most of its tone curve. It also makes
    the dim, far rings, which move the most, as strong as the near ones.
    """

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        for name, size, cells in (("rows", height, _CELLS[0]), ("columns", width, _CELLS[1])):
            distance = (torch.arange(size) + 0.5) * cells / size - (torch.arange(cells)[:, None] + 0.5)
            weights = torch.exp(-((distance / 0.6) ** 2) / 2)
            self.register_buffer(f"pool_{name}", weights / weights.sum(1, keepdim=True), persistent=False)
            self.register_buffer(f"spread_{name}", weights / weights.sum(0), persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        """Return the normalised frames."""
        frames = frames.float()
        detail = frames - self._spread(self._pool(frames))
        return detail * self._spread(1 / (self._pool(detail.abs()) + _LEAST_CONTRAST))

    def _pool(self, frames: Tensor) -> Tensor:
        return self.get_buffer("pool_rows") @ (frames @ self.get_buffer("pool_columns").T)

    def _spread(self, cells: Tensor) -> Tensor:
        return self.get_buffer("spread_rows").T @ cells @ self.get_buffer("spread_columns")
