"""Fresh statistics for batch normalisation, so that evaluation agrees with training."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm
_ROUNDINGS = 4


@contextmanager
def calibrating(
    model: nn.Module, summed: Callable[[Tensor], Tensor] = lambda sums: sums
) -> Iterator[bool]:
    """Puts `model` in eval mode, and gives each of its batch norms the statistics of the rows that
    reach it within the context. Yields whether there is any.

    Running averages lag behind the weights, and a channel that hardly varies multiplies that lag by
    up to 300 in every layer. Here each layer is measured on what the layers before it give in eval
    mode, so no error builds up. `summed` adds a tensor over the processes that share the rows.
    """
    training = [one for one in model.train().modules() if isinstance(one, _NORMS) and one.training]
    norms = [norm for norm in training if norm.running_mean is not None]
    totals: dict[nn.Module, Tensor] = {}

    def measure(norm: Any, inputs: tuple[Tensor, ...]) -> None:
        x = inputs[0].movedim(1, -1).flatten(0, -2)
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        totals[norm] = summed(_sums(x, *inputs[1:])) + totals.get(norm, 0)
        count, mean, square = totals[norm][0], *(totals[norm][1:] / totals[norm][0].clamp(min=1))
        variance = square - mean.square()
        # What varies by rounding alone says nothing, and must not be amplified.
        noise = max((_ROUNDINGS * torch.finfo(x.dtype).eps) ** 2, 1e-14) * square.mean()
        variance = variance.where(variance > noise, 1)
        norm.running_mean.copy_(mean.where(count > 1, norm.running_mean))
        norm.running_var.copy_(variance.where(count > 1, norm.running_var))

    model.eval()
    with torch.no_grad(), ExitStack() as hooks:
        for norm in norms:
            hooks.callback(norm.register_forward_pre_hook(measure).remove)
        yield bool(norms)


def _sums(x: Tensor, weight: Tensor | None = None) -> Tensor:
    """The number of rows, and the sums of x and its squares, in float64. Centring keeps digits.

    `weight` says how many rows each one stands for.
    """
    weight = x.new_ones(x.size(0)) if weight is None else weight.to(x.dtype)
    rows, centre = weight.double().sum(), x.sum(0) / max(x.size(0), 1)
    centred, centre = x - centre, centre.double()
    weighted = centred * weight[:, None]
    first, second = weighted.sum(0).double(), weighted.mul_(centred).sum(0).double()
    sums = first + rows * centre, second + centre * (2 * first + rows * centre)
    return torch.stack([rows.expand_as(first), *sums])
