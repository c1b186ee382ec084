"""How an index is laid over a tensor."""

from torch import Tensor


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """`src` in the shape of `other`. A vector lies along `dim`, and anything else at the front."""
    return aligned(src, other, dim % other.dim() if src.dim() == 1 else 0)


def aligned(index: Tensor, like: Tensor, start: int) -> Tensor:
    """`index` in the shape of `like`, whose axes from `start` on it has."""
    for _ in range(like.dim() - start - index.dim()):
        index = index.unsqueeze(-1)
    return index.expand_as(like)
