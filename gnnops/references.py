"""For each family of ops, a small problem and its answer in plain PyTorch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnops.nn import consistency_loss
from gnnops.ops.aggregate import aggregate, edge_dot
from gnnops.ops.attention import dot_attention, gat_attention, gatv2_attention
from gnnops.ops.dense import Norm, dense
from gnnops.ops.embed import embed
from gnnops.ops.gated import gated_sum
from gnnops.ops.gcn import gcn_aggregate
from gnnops.ops.group_conv import group_conv
from gnnops.ops.marked import marked_aggregate
from gnnops.ops.persistence import persistence
from gnnops.ops.scatter import scatter
from gnnops.ops.statistics import multi_aggregate
from gnnops.ops.triples import triple_sum
from gnnops.ops.tuple_aggregate import tuple_aggregate
from gnnops.ops.tuple_matmul import tuple_matmul
from gnnops.ops.tuple_space import TupleSpace
from gnnops.plans.graph import Graph
from gnnops.plans.group import AutomorphismGroup
from gnnops.plans.triples import plan_triples

_TOLERANCES = {torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 4e-2}
_WIDTHS = 16, 6  # which a GPU reads in vectors, and one by one
_SIDE, _NODES = 12, 144  # a table has a row for each node of one graph, or each pair of another


class _Edges(NamedTuple):
    source: Tensor
    target: Tensor
    nodes: int

    def on(self, like: Tensor) -> Graph:
        return Graph(torch.stack(self[:2]).to(like.device), self.nodes)

    def sum(self, messages: Tensor) -> Tensor:
        return messages.new_zeros(self.nodes, *messages.shape[1:]).index_add(0, self[1], messages)

    def reduce(self, messages: Tensor, how: str) -> Tensor:
        index = self.target[:, None].expand_as(messages)
        unused = torch.full_like(messages[: self.nodes], 99)  # a tie with it would take a share
        return unused.scatter_reduce(0, index, messages, how, include_self=False)


def _ring(nodes: int, hub: int) -> _Edges:
    """Each node hears two others. Node 0 has `hub` edges more, so that its row is split."""
    steps, spokes = torch.arange(nodes), torch.arange(hub)
    source = torch.cat([(steps + 1) % nodes, (steps + 5) % nodes, 1 + spokes % (nodes - 1)])
    return _Edges(source, torch.cat([steps, steps, 0 * spokes]), nodes)


Pair = tuple[Callable[[Tensor, Tensor], Any], Callable[[Tensor, Tensor], Any]]
"""Ours, and the reference. Both take two tables of [nodes, width], and return a list of tensors."""


def _of_edges(g: _Edges) -> dict[str, Pair]:
    (u, v, _), marks = g, torch.arange(2 * _NODES).view(-1, 2) % 3 == 0
    scale = g.sum(torch.ones(len(u), 1)).double().rsqrt()

    def heads(x: Tensor) -> Tensor:
        return x.unflatten(-1, (2, -1))

    def per_edge(y: Tensor) -> Tensor:
        return y.repeat(-(-len(u) // _NODES), 1)[: len(u)]

    def attended(scores: Tensor, x: Tensor) -> Tensor:
        weights = (
            scores.sum(-1, keepdim=True).exp() if scores.dim() > 2 else scores.exp()[..., None]
        )
        return g.sum(weights * x[u]) / g.sum(weights)

    def attention(x: Tensor, y: Tensor) -> list[Tensor]:
        x, y, graph = heads(x), heads(y), g.on(x)
        return [
            dot_attention(y, x, x, graph),
            gat_attention(y, x, y[0], y[1], graph),
            gatv2_attention(y, x, y[0], graph),
        ]

    def plain_attention(x: Tensor, y: Tensor) -> list[Tensor]:
        x, y = heads(x), heads(y)
        return [
            attended(y[v] * x[u] / x.size(2) ** 0.5, x),
            attended(F.leaky_relu((y[0] * y[v] + y[1] * x[u]).sum(-1), 0.2), x),
            attended(y[0] * F.leaky_relu(y[v] + x[u], 0.2), x),
        ]

    return {
        "aggregate": (
            lambda x, y: [
                *(aggregate(x, g.on(x), how) for how in ("sum", "mean", "max")),
                aggregate(x, g.on(x), edge_attr=per_edge(y), activation="relu"),
                edge_dot(x, y, g.on(x)),
            ],
            lambda x, y: [
                *(g.reduce(x[u], how) for how in ("sum", "mean", "amax")),
                g.sum((x[u] + per_edge(y)).relu()),
                (x[u] * y[v]).sum(1),
            ],
        ),
        "scatter": (
            lambda x, _: [scatter(per_edge(x), v.to(x.device))],
            lambda x, _: [g.sum(per_edge(x))],
        ),
        "multi_aggregate": (
            lambda x, _: multi_aggregate(x, g.on(x), ("min", "var")).unbind(1),
            lambda x, _: [
                g.reduce(x[u], "amin"),
                g.reduce(x[u] ** 2, "mean") - g.reduce(x[u], "mean") ** 2,
            ],
        ),
        "gcn_aggregate": (
            lambda x, _: [gcn_aggregate(x, g.on(x), self_loops=False)],
            lambda x, _: [g.sum((x * scale)[u]) * scale],
        ),
        "gated_sum": (
            lambda x, y: [gated_sum(y, x, y, g.on(x))],
            lambda x, y: [g.sum((y[v] + x[u]).sigmoid() * y[u])],
        ),
        "attention": (attention, plain_attention),
        "marked_aggregate": (
            lambda x, y: marked_aggregate(torch.stack([x, y], 1), g.on(x), marks.to(x.device)),
            lambda x, y: [
                g.sum((torch.stack([x, y], 1) * m[..., None])[u]) for m in (marks, ~marks)
            ],
        ),
        "triple_sum": (
            lambda x, y: [triple_sum(x, y, plan_triples([(v, u, v)], [_NODES] * 3, x.device))],
            lambda x, y: [g.sum(x[u] + y[v])],
        ),
    }


def _of_pairs(g: _Edges) -> dict[str, Pair]:
    adjacent = g.sum(torch.eye(_SIDE).double()[g.source])

    def square(x: Tensor) -> Tensor:
        return x.unflatten(0, (_SIDE, _SIDE))

    def sums(matrix: Tensor, x: Tensor) -> Tensor:
        both = (torch.einsum(form, matrix, square(x)) for form in ("iw,wjc->ijc", "jw,iwc->ijc"))
        return torch.stack([*both], 2).flatten(0, 1)

    def deaths(f: Tensor) -> Tensor:
        """A component ends at the lowest value that opens a path to an elder node."""
        linked = (adjacent + adjacent.T > 0)[..., None]
        opens = torch.where(linked, torch.maximum(f[:, None], f), f.amax(0))
        for via in range(_SIDE):
            opens = torch.minimum(opens, torch.maximum(opens[:, via, None], opens[via]))
        return torch.where(f < f[:, None], opens, f.amax(0)).amin(1)

    return {
        "tuple_aggregate": (
            lambda x, _: [
                tuple_aggregate(x, TupleSpace(g.on(x), 2), s) for s in ("local", "nonlocal")
            ],
            lambda x, _: [sums(adjacent, x), sums(1 - adjacent, x)],
        ),
        "tuple_matmul": (
            lambda x, y: [tuple_matmul(x, y, TupleSpace(g.on(x), 2))],
            lambda x, y: [torch.einsum("ilc,ljc->ijc", square(x), square(y)).flatten(0, 1)],
        ),
        "persistence": (
            lambda x, _: [persistence(x[:_SIDE], g.on(x)).dim0],
            lambda x, _: [torch.stack([x[:_SIDE], deaths(x[:_SIDE])], 2)],
        ),
    }


def _of_rows() -> dict[str, Pair]:
    group, labels = AutomorphismGroup("cycle3"), torch.arange(_NODES)[:, None] % 5

    def filters(y: Tensor) -> Tensor:
        return y[: 6 * y.size(1)].unflatten(0, (6, -1))

    def ranking(x: Tensor, y: Tensor) -> list[Tensor]:
        i, j, k = torch.meshgrid([torch.arange(_SIDE)] * 3, indexing="ij")
        cosines = (F.cosine_similarity(z[:_SIDE, None], z[:_SIDE], dim=2) for z in (y, x))
        before, now = ((s[i, k] - s[j, k])[(i != j) & (i != k) & (j != k)] for s in cosines)
        return [F.binary_cross_entropy_with_logits(now, (before > 0).double())]

    return {
        "dense": (
            lambda x, y: [dense(x, y[:8], None, Norm(y[8:16, 0], y[16:24, 0]))],
            lambda x, y: [
                F.batch_norm(x @ y[:8].T, None, None, training=True) * y[8:16, 0] + y[16:24, 0]
            ],
        ),
        "embed": (
            lambda x, y: [
                embed(x, y[0], *(t.to(x.device) for t in (labels, labels[1], labels[4])))
            ],
            lambda x, y: [x[1 + labels[:, 0]] * (labels < 4) + y[0]],
        ),
        "group_conv": (
            lambda x, y: [group_conv(x.unflatten(0, (-1, 6)), filters(y), group)],
            lambda x, y: [
                x.unflatten(0, (-1, 6))[:, group.table[:, group.inverse]].flatten(2)
                @ filters(y).flatten(0, 1)
            ],
        ),
        "consistency_loss": (lambda x, y: [consistency_loss([y[:_SIDE], x[:_SIDE]])], ranking),
    }


def _with_gradients(function: Callable[..., Any], *tables: Tensor) -> list[Tensor]:
    tables = tuple(table.detach().requires_grad_() for table in tables)
    with torch.enable_grad():
        outputs = list(function(*tables))
    upstream = [((torch.arange(o.numel()) % 5 + 1) / 8).view(o.shape).to(o) for o in outputs]
    grads = torch.autograd.grad(outputs, tables, upstream, materialize_grads=True)
    return [tensor.detach().cpu().double() for tensor in (*outputs, *grads)]


def _error(pair: Pair, device: torch.device, dtype: torch.dtype) -> float:
    """The largest relative error of a result or a gradient."""
    generator, errors = torch.Generator().manual_seed(0), []
    for width in _WIDTHS:
        # The values are exact in every dtype. A column repeats none, and no sum of two is 0.
        ranks = torch.rand(2, _NODES, width, generator=generator).argsort(1).double()
        tables = (ranks[0] - 72) / 64, (ranks[1] - 72.5) / 64
        found = _with_gradients(pair[0], *(table.to(device, dtype) for table in tables))
        for ours, theirs in zip(found, _with_gradients(pair[1], *tables), strict=True):
            errors.append((ours - theirs).norm() / theirs.norm().clamp(min=1e-30))
    return float(torch.stack(errors).nan_to_num(1, 1).max())


def compare_families(device: torch.device) -> tuple[dict[str, Any], list[str]]:
    """Each family's error by dtype, None where it fails to run; and a sentence for each fault."""
    dtypes = list(_TOLERANCES)
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0):
        dtypes.remove(torch.bfloat16)
    errors: dict[str, Any] = {}
    faults = []
    for name, pair in (
        _of_edges(_ring(_NODES, 1100)) | _of_pairs(_ring(_SIDE, 0)) | _of_rows()
    ).items():
        for dtype in dtypes:
            label, error = str(dtype).removeprefix("torch."), None
            try:
                if (error := _error(pair, device, dtype)) > _TOLERANCES[dtype]:
                    faults.append(f"{name} on {device} is off by {error:.1e} in {label}")
            except Exception as cause:  # Triton's errors have classes of their own
                faults.append(f"{name} on {device} fails in {label} ({cause})")
            errors.setdefault(name, {})[label] = error
    return errors, faults
