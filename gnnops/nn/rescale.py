"""Units for inputs and outputs, so that a network need not learn them."""

import torch
from torch import Tensor, nn


class Rescale(nn.Module):
    """x · scale + shift, for each column. It starts as the identity."""

    scale: Tensor
    shift: Tensor

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(columns))
        self.register_buffer("shift", torch.zeros(columns))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.shift, x, self.scale)

    def standardise(self, x: Tensor) -> None:
        """Gives mean 0 and deviation 1 to the columns of x, except flags and sparse shares.

        Those lie within ±1 and are whole or mostly 0. Scaling would only blow up their rare values.
        """
        if len(x):
            plain = x.eq(x.round()).all(0) | (2 * x.count_nonzero(0) < len(x))
            kept, (mean, deviation) = plain & (x.abs().amax(0) <= 1), _moments(x)
            self.scale.copy_(deviation.reciprocal().masked_fill(kept, 1))
            self.shift.copy_((-mean / deviation).masked_fill(kept, 0))

    def imitate(self, y: Tensor) -> None:
        """Gives standard columns the mean and deviation of those of y, which may hold NaN."""
        mean, deviation = _moments(y)
        self.scale.copy_(deviation)
        self.shift.copy_(mean)


def _moments(x: Tensor) -> tuple[Tensor, Tensor]:
    mean = x.nanmean(0, dtype=torch.float64).nan_to_num()
    deviation = (x - mean).square().nanmean(0).sqrt()
    return mean, deviation.where(deviation > 0, 1)
