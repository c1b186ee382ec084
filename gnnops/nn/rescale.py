"""Units for inputs and outputs, so that a network need not learn them."""

import torch
from torch import Tensor, nn


class Rescale(nn.Module):
    """x · scale + shift, for each column. It starts as the identity, and is set at most once."""

    scale: Tensor
    shift: Tensor

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(columns))
        self.register_buffer("shift", torch.zeros(columns))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.shift, x, self.scale)

    def standardise(self, x: Tensor) -> None:
        """Gives mean 0 and deviation 1 to the columns of x that go beyond ±1.

        The others, such as one-hot columns and word shares, would only have their rare values
        blown up.
        """
        if len(x) and (wide := x.abs().amax(0) > 1).any():
            mean, deviation = _moments(x)
            self._set((1 / deviation).where(wide, 1), (-mean / deviation).where(wide, 0))

    def imitate(self, y: Tensor) -> None:
        """Gives standard columns the mean and deviation of those of y, which may hold NaN."""
        self._set(*_moments(y)[::-1])

    def _set(self, scale: Tensor, shift: Tensor) -> None:
        if not self.shift.any() and self.scale.eq(1).all():
            self.scale.copy_(scale)
            self.shift.copy_(shift)


def _moments(x: Tensor) -> tuple[Tensor, Tensor]:
    mean = x.nanmean(0, dtype=torch.float64).nan_to_num()
    deviation = (x - mean).square().nanmean(0).sqrt()
    return mean, deviation.where(deviation > 0, 1)
