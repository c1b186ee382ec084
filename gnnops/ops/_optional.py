"""Backward kernels that return a list: a gradient for each input that is given and asked for."""

from collections.abc import Iterable, Sequence

from torch import Tensor

from gnnops._derivatives import Tensors
from gnnops._schema import Arguments


def fake_gradients(a: Arguments, names: Iterable[str]) -> list[Tensor]:
    """A tensor like each of these inputs that is given."""
    return [tensor.new_empty(tensor.shape) for n in names if (tensor := vars(a)[n]) is not None]


def of_given(a: Arguments, names: Iterable[str], grads: Sequence[Tensor]) -> Tensors:
    """Names the gradients of those of these inputs that are given."""
    return dict(zip([name for name in names if vars(a)[name] is not None], grads, strict=True))


def message_gradients(for_weight: bool, for_attr: bool, grads: Sequence[Tensor]) -> Tensors:
    """Names the gradient of x, and those of the edge tensors that were asked for."""
    return {
        "x": grads[0],
        "edge_weight": grads[1] if for_weight else None,
        "edge_attr": grads[-1] if for_attr else None,
    }
