"""The consistency loss, and the correlation that it raises."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnops._derivatives import Differentiable
from gnnops._library import use_triton
from gnnops.ops._dtypes import accumulator, require_alike

_COSINES = 1 << 22  # held at once; fixed, so that the bits are the same on every machine


def consistency_loss(
    layers: Sequence[Tensor], references: int | None = None, *, first_to_last: bool = False
) -> Tensor:
    """Asks each layer to rank the graphs' similarities as the one before does (Liu et al., 2024).

    With S the cosines of a layer and S' those of the layer before, it is the mean over distinct
    i, j, k of the cross-entropy between sigmoid(S_ik − S_jk) and (1 + sign(S'_ik − S'_jk)) / 2,
    summed over the layers. Fewer than three graphs give 0. A zero vector has cosines of 0.

    Args:
        layers: the graphs' vectors at each layer, [B, C_l].
        references: draw this many graphs k, anew at each call; by default, take all.
        first_to_last: compare only the last layer with the first.
    """
    vectors = _stacked(layers, first_to_last)
    graphs, device = vectors.size(1), vectors.device
    if references is None:
        chosen = torch.arange(graphs, device=device)
    elif isinstance(references, int) and references > 0:
        chosen = torch.rand(graphs, device=device).argsort()[:references]
    else:
        raise ValueError(f"references must be a positive integer or None, not {references!r}")
    loss = _consistency(vectors=vectors.to(accumulator(vectors.dtype)), references=chosen)[0]
    return loss if torch.is_autocast_enabled(device.type) else loss.to(vectors.dtype)


@torch.no_grad()
def layer_correlation(layers: Sequence[Tensor]) -> float:
    """The mean Spearman correlation of a graph's cosines to the others, in consecutive layers.

    Ties share their ranks. Rows that are all ties are left out; if none remains, the result is NaN.
    """
    units = unit_vectors(_stacked(layers, False).double())[0]
    everyone = torch.arange(units.size(1), device=units.device)
    found = [units.new_empty(0)]
    for rows in shares(units, everyone):
        # Rounded, so that the order of a sum does not split the ties of equal graphs.
        cosines = (units[:, rows] @ units.mT).float()[:, rows[:, None] != everyone]
        cosines = cosines.view(len(units), len(rows), len(everyone) - 1)
        ordered = cosines.sort().values
        ranks = sum(torch.searchsorted(ordered, cosines, right=side) for side in (False, True))
        centred = ranks - cosines.size(2) + 0 * cosines.double()
        norms = centred.norm(dim=2)
        scale = norms[1:] * norms[:-1]
        found.append(((centred[1:] * centred[:-1]).sum(2) / scale)[scale != 0])
    return float(torch.cat(found).mean())


def _stacked(layers: Sequence[Tensor], first_to_last: bool) -> Tensor:
    """[L, B, C]. Zeros fill the narrower layers, which changes no cosine."""
    if isinstance(layers, Tensor) or not layers or any(layer.dim() != 2 for layer in layers):
        raise ValueError("layers must be a list of one or more tensors of shape [graphs, channels]")
    layers = [layers[0], layers[-1]] if first_to_last and len(layers) > 2 else layers
    first, width = layers[0], max([layer.size(1) for layer in layers])
    mixed = torch.is_autocast_enabled(first.device.type)
    for layer in layers:
        require_alike(first.device, layers=(layer, (first.size(0), layer.size(1))))
        if layer.dtype != first.dtype and not mixed:
            raise ValueError(f"layers must have one dtype, not {first.dtype} and {layer.dtype}")
    return torch.stack(
        [x if x.size(1) == width else F.pad(x, (0, width - x.size(1))) for x in layers]
    )


def unit_vectors(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Unit vectors, and the norms that they were divided by: infinity in place of 0."""
    divisors = []
    # First by the largest entry, so that the squares neither overflow nor vanish.
    for order in (torch.inf if vectors.size(2) else 2, 2):
        norms = torch.linalg.vector_norm(vectors, order, dim=2, keepdim=True)
        divisors.append(norms.masked_fill_(norms == 0, torch.inf))
        vectors = vectors / norms
    return vectors, torch.mul(*divisors)


def shares(units: Tensor, references: Tensor) -> Iterator[Tensor]:
    """As many references at a time as have `_COSINES` cosines."""
    step = max(_COSINES // max(units.size(0) * units.size(1), 1), 1)
    return (references[start : start + step] for start in range(0, len(references), step))


_consistency = Differentiable(
    "consistency_loss(Tensor vectors, Tensor references) -> (Tensor, Tensor)",
    lambda a: (a.vectors.new_empty(()), a.vectors.new_empty(a.vectors.shape)),
    inputs=("vectors",),
    keep=lambda _, output: {"slope": output[1]},
    gradients=lambda a, grad: {"vectors": a.slope * grad},
)
use_triton("consistency_loss", "gnnops.ops.consistency_triton")
