"""The 2-FWL product."""

from torch import Tensor

from gnnops._derivatives import Differentiable, Tensors
from gnnops._library import use_triton
from gnnops._schema import Arguments
from gnnops.ops._dtypes import autocast_pair, require_alike
from gnnops.ops.triples import triple_sum
from gnnops.ops.tuple_space import TupleSpace


def tuple_matmul(a: Tensor, b: Tensor, space: TupleSpace) -> Tensor:
    """out[i, j, c] = Σ_l a[i, l, c] * b[l, j, c] within each graph (Maron et al., 2019).

    `a` and `b` are [T, ...], on a space with k = 2. If it is hop-limited, so are both factors.
    """
    if not isinstance(space, TupleSpace) or space.k != 2:
        raise ValueError(f"space must be a TupleSpace with k = 2, not {space!r}")
    a, b = autocast_pair(a, b)
    shape = space.num_tuples, *a.shape[1:]
    require_alike(space.graph.device, a=(a, shape), b=(b, shape))
    if not space.is_dense:
        return triple_sum(a, b, space.listed().products(), multiply=True)
    return _matmul(a=a, b=b, layout=space.layout(), transpose_a=False, transpose_b=False)


def _gradients(call: Arguments, grad: Tensor) -> Tensors:
    """With A and B as the product used them: dA = G Bᵀ and dB = Aᵀ G, or their transposes."""

    def product(a: tuple[Tensor, bool], b: tuple[Tensor, bool], transposed: bool) -> Tensor:
        (left, flip_left), (right, flip_right) = (b, a) if transposed else (a, b)
        return _matmul(
            a=left,
            b=right,
            layout=call.layout,
            transpose_a=flip_left != transposed,
            transpose_b=flip_right != transposed,
        )

    found: Tensors = {}
    if "a" in call.needed:
        found["a"] = product((grad, False), (call.b, not call.transpose_b), call.transpose_a)
    if "b" in call.needed:
        found["b"] = product((call.a, not call.transpose_a), (grad, False), call.transpose_b)
    return found


_matmul = Differentiable(
    "tuple_matmul(Tensor a, Tensor b, Layout layout, bool transpose_a, bool transpose_b) -> Tensor",
    lambda call: call.a.new_empty(call.a.shape),
    inputs=("a", "b"),
    gradients=_gradients,
    multilinear=True,
    channels=("a", "b"),
)
use_triton("tuple_matmul", "gnnops.ops.tuple_matmul_triton")
