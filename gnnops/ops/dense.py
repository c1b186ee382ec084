"""The dense block: a linear map, batch normalisation, ReLU and a residual, in one op."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_compiling

from gnnops._backends import PROCESSOR, SIMD
from gnnops._compat import needs_dispatcher, under_transform
from gnnops._derivatives import Differentiable, Tensors
from gnnops._library import define_named
from gnnops._schema import Arguments
from gnnops.ops._dtypes import accumulator, autocast_product
from gnnops.ops._optional import fake_gradients
from gnnops.ops.aggregate import aggregate, reduce_over
from gnnops.ops.gathered import gathered_matmul
from gnnops.ops.tuple_aggregate import local_sums, tuple_aggregate
from gnnops.ops.tuple_space import Layout, TupleSpace
from gnnops.plans.graph import Graph, Plan
from gnnops.plans.pattern import Pattern

TILED = SIMD != "baseline"
"""Whether the CPU multiplies float32 with our own kernel, which can read through a structure."""

# With these instructions, PyTorch's bfloat16 product beats ours in float32.
_BFLOAT16_DOT = any(PROCESSOR.get(name) for name in ("avx512_bf16", "amx_bf16"))


class Norm(NamedTuple):
    """Batch normalisation. With `batches`, a counter, it uses the batch's statistics and moves the
    running ones towards them. Without, it uses the running ones, if there are any."""

    weight: Tensor
    bias: Tensor
    eps: float = 1e-5
    relu: bool = False
    running_mean: Tensor | None = None
    running_var: Tensor | None = None
    batches: Tensor | None = None
    momentum: float = 0.1


class Pending(NamedTuple):
    """Rows whose normalisation, (values - affine[0]) * affine[1] + affine[2], is still to apply."""

    values: Tensor
    affine: Tensor
    relu: bool
    dtype: torch.dtype


class NeighbourSums(NamedTuple):
    """GIN's input: (1 + eps) x[v] + Σ x[u] over the edges u → v. `eps` is [1]."""

    graph: Graph
    eps: Tensor

    def of(self, x: Tensor) -> Tensor:
        return aggregate(x, self.graph, self_weight=1 + self.eps)

    def arguments(self) -> dict[str, Any] | None:
        # A tile takes whole rows and fetches no neighbour ahead, so one huge graph is better apart.
        graph = self.graph
        if self.eps.requires_grad or (not is_compiling() and _is_huge(graph)):
            return None
        return {**edge_arguments(graph.plan), "own": self.eps}


class TupleSums(NamedTuple):
    """δ-k-LGNN's input: each tuple's row, and then its local sum at each position."""

    space: TupleSpace

    def of(self, x: Tensor) -> Tensor:
        return tuple_aggregate(x, self.space, include_self=True).flatten(1)

    def arguments(self) -> dict[str, Any] | None:
        if not self.space.is_dense:
            return None
        layout = self.space.layout()
        return {**edge_arguments(self.space.graph.plan), "ptr": layout.ptr, "starts": layout.starts}


Through = NeighbourSums | TupleSums | Pattern


def _is_huge(graph: Graph) -> bool:
    return graph.num_edges > 32_768 * graph.num_graphs


def edge_arguments(plan: Plan | None) -> dict[str, Tensor | None]:
    """What plain sums read of a plan."""
    if plan is None:
        return dict.fromkeys(("in_offsets", "in_sources", "out_offsets", "out_targets"))
    return {
        "in_offsets": plan.in_offsets,
        "in_sources": plan.in_sources,
        "out_offsets": plan.out_offsets,
        "out_targets": plan.out_targets,
    }


def dense(
    x: Tensor | Pending,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    norm: Norm | None = None,
    *,
    extra: Tensor | None = None,
    extra_weight: Tensor | None = None,
    through: Through | None = None,
    residual: Tensor | None = None,
    row_weight: Tensor | None = None,
    finish: bool = True,
) -> Any:
    """ReLU(norm(x · weightᵀ + extra · extra_weightᵀ + bias)) + residual. Each step is optional.

    Args:
        x: [rows, inputs], or what a block with `finish=False` gave.
        weight: [outputs, inputs].
        through: sums of x to multiply in place of x. With a `Pattern` of P positions, the product
            is `gathered_matmul` on groups of P rows, and `weight` is [matrices, inputs, outputs].
        row_weight: [rows]: how many rows each stands for in the statistics. It has no gradient.
        finish: False returns a `Pending`, so that the normalised rows are never stored.
    """
    named, dtype = _NOTHING.copy(), x.dtype
    if isinstance(x, Pending):
        summed = isinstance(through, (NeighbourSums, TupleSums))
        if summed or (weight is None and norm is not None):  # these read stored rows
            rows = dense(x)
        else:
            rows, named["x_affine"], named["x_relu"] = x.values, x.affine, x.relu
    else:
        rows = x
    named["x"], named["weight"], named["bias"] = rows, weight, bias
    if row_weight is not None and not row_weight.is_floating_point():
        row_weight = row_weight.to(accumulator(dtype))
    named["extra"], named["extra_weight"], named["row_weight"] = extra, extra_weight, row_weight
    if norm is not None:
        named["norm_weight"], named["norm_bias"], named["eps"] = norm.weight, norm.bias, norm.eps
        named["relu"], named["finish"] = norm.relu, finish
        named["running_mean"], named["running_var"] = norm.running_mean, norm.running_var
    if dtype != torch.float32 or torch.is_autocast_enabled("cpu" if rows.is_cpu else "cuda"):
        dtype = _cast(named, dtype)

    if through is not None:
        tiled = TILED and rows.is_cpu and named["x"].dtype == torch.float32
        if isinstance(through, Pattern):
            structure = {"by_output": through.by_output} if tiled else None
        else:
            structure = through.arguments() if tiled else None
        if structure is None or extra is not None:
            rest: Any = {"residual": residual, "row_weight": row_weight, "finish": finish}
            rest |= {"extra": extra, "extra_weight": extra_weight}
            stored = rows if named["x_affine"] is None else dense(x)
            return _apart(stored, weight, bias, norm, through, rest)
        named.update(structure)
    if row_weight is not None and row_weight.requires_grad and torch.is_grad_enabled():
        raise ValueError("row_weight has no gradient; detach it")
    if residual is not None and norm is not None and residual.dtype == named["x"].dtype:
        named["residual"], residual = residual, None

    out, affine = _run(named, norm)
    if norm is not None and not finish:
        return Pending(rows if weight is None else out, affine, norm.relu, dtype)
    if out.dtype != dtype:
        out = out.to(dtype)
    return out if residual is None else out + residual


def _cast(named: dict[str, Any], dtype: torch.dtype) -> torch.dtype:
    """Gives each tensor the dtype that the kernel takes it in, and returns that of the result."""
    x = named["x"]
    if named["weight"] is not None:
        if dtype != torch.float64 and torch.is_autocast_enabled(x.device.type):
            dtype = autocast_product(x).dtype
        elif (other := named["weight"].dtype) != dtype:
            raise ValueError(f"x and weight must have one dtype, not {dtype} and {other}")
        widened = TILED and x.is_cpu and not (dtype == torch.bfloat16 and _BFLOAT16_DOT)
        for name in ("x", "weight", "extra", "extra_weight"):
            named[name] = _converted(named[name], accumulator(dtype) if widened else dtype)
    for name in ("bias", "norm_weight", "norm_bias", "row_weight", "running_mean", "running_var"):
        named[name] = _converted(named[name], accumulator(dtype))
    return dtype


def _converted(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    """The kernel reports a dtype that is not real."""
    return tensor.to(dtype) if tensor is not None and tensor.is_floating_point() else tensor


def _apart(
    x: Tensor, weight: Any, bias: Tensor | None, norm: Norm | None, through: Through, rest: Any
) -> Any:
    """The block after an op of its own for `through`."""
    if not isinstance(through, Pattern):
        return dense(through.of(x), weight, bias, norm, **rest)
    z = gathered_matmul(x.unflatten(0, (-1, through.by_input.size(1))), weight, through)
    z = z.flatten(0, 1) if bias is None else z.flatten(0, 1) + bias.to(z.dtype)
    if norm is not None:
        return dense(z, norm=norm, **rest)
    return z if rest["residual"] is None else z + rest["residual"]


def _run(named: dict[str, Any], norm: Any) -> tuple[Tensor, Tensor]:
    """The result and its affine map. Updates any running statistics."""
    traced = is_compiling() or needs_dispatcher()
    named["keep"] = traced or torch.is_grad_enabled()
    if norm is None or norm.batches is None:
        out, affine, _, _ = _dense.call(named)
    elif not traced and named["running_mean"] is norm.running_mean:
        named["batches"], named["momentum"] = norm.batches, norm.momentum
        output = _tracking(**named)
        named["running_mean"] = named["running_var"] = None
        out, affine, _, _ = _dense.attach(named, output) if named["keep"] else output
    else:  # tracers want an op that writes to no argument
        named["running_mean"] = named["running_var"] = None
        out, affine, _, moments = _dense.call(named)
        _track(norm, moments)
    return out, affine


def unbiased(variance: Tensor, rows: Tensor) -> Tensor:
    """What the running variance follows, as in PyTorch."""
    return torch.where(rows > 1, variance * rows / (rows - 1), variance)


def _track(norm: Any, moments: Tensor) -> None:
    if not is_compiling() and under_transform():
        raise RuntimeError(
            "gnnops cannot update batch normalisation's running statistics inside torch.func; "
            "put the model in eval mode"
        )
    mean, variance, rows = moments
    mean, variance = (one.to(norm.running_mean.dtype) for one in (mean, unbiased(variance, rows)))
    norm.running_mean.lerp_(mean, norm.momentum)
    norm.running_var.lerp_(variance, norm.momentum)
    norm.batches.add_(1)


def _mapped(x: Tensor, affine: Tensor, relu: bool) -> Tensor:
    centre, scale, shift = affine
    out = (x - centre) * scale + shift
    return out.relu() if relu else out


def _product(a: Arguments, x: Tensor) -> Tensor:
    weight = a.weight.to(x.dtype)
    if a.by_output is not None:
        positions, matrices = a.by_output.long()  # -1 reads the zeros that are appended
        groups = F.pad(x.unflatten(0, (-1, len(positions))), (0, 0, 0, 1))
        return torch.einsum("sqli,qlio->sqo", groups[:, positions], weight[matrices]).flatten(0, 1)
    if a.in_offsets is not None:  # plain sums read no edge's number
        plan = Plan(
            a.in_offsets, a.in_sources, a.in_sources, a.out_offsets, a.out_targets, a.out_targets
        )
        if a.starts is None:
            x = reduce_over(x, plan) + (1 + a.own) * x
        else:
            lines, rows = (a.starts.new_empty(int(count), 0) for count in a.starts[-2:, -1])
            x = local_sums(x, Layout(a.ptr, a.starts, rows, lines), plan).flatten(1)
    z = x @ weight.T
    return z if a.extra is None else z + a.extra.to(x.dtype) @ a.extra_weight.to(x.dtype).T


def _formula(a: Arguments) -> tuple[Tensor, Tensor]:
    z = a.x.to(accumulator(a.x.dtype))
    if a.x_affine is not None:
        z = _mapped(z, a.x_affine, a.x_relu)
    if a.weight is not None:
        z = _product(a, z) if a.bias is None else _product(a, z) + a.bias
    if a.norm_weight is None:
        return z.to(a.x.dtype), z[:0]
    mean, variance, _ = a.moments
    if a.running_mean is None:
        share = z.new_ones(z.size(0), 1) if a.row_weight is None else a.row_weight[:, None]
        share = share / share.sum().clamp(min=torch.finfo(z.dtype).tiny)
        mean = (share * z).sum(0)
        variance = (share * (z - mean).square()).sum(0)
    affine = torch.stack([mean, a.norm_weight * (variance + a.eps).rsqrt(), a.norm_bias])
    if a.finish:
        z = _mapped(z, affine, a.relu)
        z = z if a.residual is None else z + a.residual
    return (z if a.finish or a.weight is not None else z[:0]).to(a.x.dtype), affine


def _fake(a: Arguments) -> tuple[Tensor, ...]:
    x, normalised, multiplied = a.x, a.norm_weight is not None, a.weight is not None
    width = a.weight.size(0 if a.by_output is None else 2) if multiplied else x.size(1)
    affine = x.new_empty(3 if normalised else 0, width, dtype=accumulator(x.dtype))
    out = x.new_empty(x.size(0) if multiplied or not normalised or a.finish else 0, width)
    z = x.new_empty(x.size(0) if multiplied and normalised and a.finish and a.keep else 0, width)
    return out, affine, z, torch.empty_like(affine)


def _keep(a: Arguments, output: tuple[Tensor, ...]) -> Tensors:
    kept = {name: tensor for name in _FACTORS if (tensor := a.__dict__[name]) is not None}
    if a.norm_weight is not None:
        out, kept["affine"], z, kept["moments"] = output
        kept["z"] = z if a.finish else out
    return kept


def _given(a: Arguments, for_input: bool, for_weight: bool) -> list[str]:
    """The inputs whose gradients the backward kernel returns."""
    unwanted = () if for_input else ("x", "x_affine", "extra")
    unwanted += () if for_weight else ("weight", "extra_weight")  # type: ignore[assignment]
    return [name for name in _FACTORS if a.__dict__[name] is not None and name not in unwanted]


def _gradients(a: Arguments, grad: Tensor | None, grad_affine: Tensor | None) -> Tensors:
    needed = a.needed
    if a.norm_weight is None:
        vars(a).update(z=None, affine=None, moments=None)
    elif a.weight is None and not a.finish:
        grad = None  # of an empty result
    for_input = "x" in needed or "x_affine" in needed or "extra" in needed
    for_weight = "weight" in needed or "extra_weight" in needed
    grads = _backward(
        a,
        grad=grad,
        grad_affine=grad_affine,
        of_batch=a.running_mean is None,
        for_input=for_input,
        for_weight=for_weight,
    )
    found: Tensors = dict(zip(_given(a, for_input, for_weight), grads, strict=True))
    if "residual" in needed:
        found["residual"] = grad
    return found


_FACTORS = ("x", "x_affine", "weight", "extra", "extra_weight", "bias", "norm_weight", "norm_bias")
_CONSTANTS = (
    *("row_weight", "own", "in_offsets", "in_sources", "out_offsets", "out_targets"),
    *("ptr", "starts", "by_output"),
)
_NOTHING: dict[str, Any] = {
    **dict.fromkeys((*_FACTORS, *_CONSTANTS, "residual", "running_mean", "running_var")),
    "x_relu": False,
    "relu": False,
    "finish": True,
    "eps": 0.0,
}
_PARAMETERS = (
    f"Tensor x, {', '.join(f'Tensor? {name}' for name in (*_FACTORS[1:], *_CONSTANTS))}, "
    "bool x_relu, bool relu, bool finish, float eps"
)
_RESULTS = "(Tensor, Tensor, Tensor, Tensor)"  # the result, its affine map, z and the moments

_dense = Differentiable(
    f"dense({_PARAMETERS}, Tensor? residual, Tensor? running_mean, Tensor? running_var, "
    f"bool keep) -> {_RESULTS}",
    _fake,
    inputs=(*_FACTORS, "residual"),
    outputs=2,
    keep=_keep,
    gradients=_gradients,
    formula=_formula,
)
# The same kernel, which also moves the running statistics.
_tracking = define_named(
    f"dense_tracking({_PARAMETERS}, Tensor? residual, Tensor(a!)? running_mean, "
    f"Tensor(b!)? running_var, bool keep, Tensor(c!)? batches, float momentum) -> {_RESULTS}",
    _fake,
)
_backward = define_named(
    "dense_backward(Tensor? grad, Tensor? grad_affine, Tensor? z, Tensor? affine, "
    f"Tensor? moments, {_PARAMETERS}, bool of_batch, bool for_input, bool for_weight) -> Tensor[]",
    lambda a: fake_gradients(a, _given(a, a.for_input, a.for_weight)),
)
