"""Principal neighbourhood aggregation, with PyG's arguments and checkpoint keys."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gnnops._compat import is_hooked
from gnnops.ops._dtypes import accumulator
from gnnops.ops._edges import at_sources, at_targets
from gnnops.ops.aggregate import by_target, reduce_over
from gnnops.ops.linear import linear
from gnnops.ops.statistics import multi_aggregate
from gnnops.plans.graph import Graph, plan_groups
from gnnops.pyg.aggregations import reductions, stock_name
from gnnops.pyg.layers.base import Conv, aggregation, check_edge_attr, or_pyg, plus, sides
from gnnops.pyg.layers.linear import Linear, is_plain_linear, new_linear

# Each takes the degrees, and the module that holds their averages over the training set.
SCALERS: dict[str, Callable[[Tensor, Any], Tensor]] = {
    "identity": lambda degree, _: torch.ones_like(degree),
    "amplification": lambda degree, of: degree.log1p() / of.avg_deg_log,
    "attenuation": lambda degree, of: of.avg_deg_log / degree.clamp(min=1).log1p(),
    "linear": lambda degree, of: degree / of.avg_deg_lin,
    "inverse_linear": lambda degree, of: of.avg_deg_lin / degree.clamp(min=1),
}


class _DegreeAverages(nn.Module):
    def __init__(
        self, aggregators: Any, scalers: Sequence[str], histogram: Tensor, learned: bool
    ) -> None:
        super().__init__()
        module = aggregation(aggregators, None)
        self.aggr = list(aggregators) if module is None else module
        if not scalers or not set(scalers) <= set(SCALERS):
            raise ValueError(f"scalers must list some of {tuple(SCALERS)}, not {scalers!r}")
        if histogram.dim() != 1 or not histogram[1:].sum() > 0:
            raise ValueError("deg must be a histogram of in-degrees, not all of them 0")
        self.scaler = list(scalers)
        shares, degrees = (
            histogram.cpu().double() / histogram.sum().item(),
            torch.arange(len(histogram)).double(),
        )
        self.initial = {
            "avg_deg_lin": float(shares @ degrees),
            "avg_deg_log": float(shares @ degrees.log1p()),
        }
        for name, value in self.initial.items():
            start = torch.full((1,), value)
            setattr(self, name, nn.Parameter(start) if learned else nn.Buffer(start))

    def reset_parameters(self) -> None:
        for name, value in self.initial.items():
            nn.init.constant_(getattr(self, name), value)


class PNAConv(Conv):
    """h'_v = post(h_v ‖ scalers ⊗ aggregators_u pre(h_v ‖ h_u ‖ e_uv)) (Corso et al., 2020).

    With `pre_layers=1` no message is stored. The kernel has the `aggregators` of
    `multi_aggregate`. `act` is a module, or the name of one in `torch.nn`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        aggregators: Sequence[str],
        scalers: Sequence[str],
        deg: Tensor,
        edge_dim: int | None = None,
        towers: int = 1,
        pre_layers: int = 1,
        post_layers: int = 1,
        divide_input: bool = False,
        act: str | nn.Module = "relu",
        act_kwargs: dict[str, Any] | None = None,
        train_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__("add", node_dim=0, **kwargs)
        if in_channels < 1:
            raise ValueError(f"PNAConv needs in_channels, not {in_channels}")
        if out_channels % towers or (divide_input and in_channels % towers):
            raise ValueError(
                f"towers, {towers}, must divide the channels that are split among them"
            )
        self.in_channels, self.out_channels, self.edge_dim = in_channels, out_channels, edge_dim
        self.towers, self.divide_input = towers, divide_input
        self.F_in = in_channels // towers if divide_input else in_channels
        self.F_out = out_channels // towers
        self.aggr_module = _DegreeAverages(aggregators, scalers, deg, train_norm)
        if edge_dim is not None:
            self.edge_encoder = new_linear(edge_dim, self.F_in)

        def stacks(blocks: int, width: int, layers: int) -> nn.ModuleList:
            found = [nn.Sequential(Linear(blocks * self.F_in, width)) for _ in range(towers)]
            for stack in found:
                for _ in range(layers - 1):
                    stack.extend([_activation(act, act_kwargs or {}), Linear(width, width)])
            return nn.ModuleList(found)

        self.pre_nns: Any = stacks(2 if edge_dim is None else 3, self.F_in, pre_layers)
        self.post_nns: Any = stacks(len(aggregators) * len(scalers) + 1, self.F_out, post_layers)
        self.lin = Linear(out_channels, out_channels)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "aggregators" in state:  # where older pickles have them
            self.aggr_module.aggr = self.__dict__.pop("aggregators")

    def fits(self) -> bool:
        scaled = self.aggr_module
        if type(scaled) is _DegreeAverages:
            is_plain = not is_hooked(scaled)
        else:
            is_plain = stock_name(scaled) == "DegreeScalerAggregation"
        return (
            is_plain
            and all(name in SCALERS for name in scaled.scaler)
            and len(reductions(scaled.aggr)) > 0
            and all(_can_split(stack) for stack in (*self.pre_nns, *self.post_nns))
        )

    def printed_arguments(self) -> str:
        return f"{super().printed_arguments()}, towers={self.towers}, edge_dim={self.edge_dim}"

    @or_pyg
    def forward(
        self, x: Tensor, edge_index: Graph | Tensor, edge_attr: Tensor | None = None
    ) -> Tensor:
        graph = sides(self, x, edge_index)[2]
        check_edge_attr(edge_attr, self.edge_dim)
        edges = None if edge_attr is None else self.edge_encoder(edge_attr)
        degree, averages = graph.plan.in_degree().to(accumulator(x.dtype)), self.aggr_module
        scales = torch.stack([SCALERS[name](degree, averages) for name in averages.scaler], 1)
        inputs = x.split(self.F_in, 1) if self.divide_input else [x] * self.towers
        reduces = reductions(averages.aggr)
        outs = [
            _update(post, own, _statistics(pre, own, graph, edges, reduces), scales)
            for pre, post, own in zip(self.pre_nns, self.post_nns, inputs, strict=True)
        ]
        return self.lin(outs[0] if self.towers == 1 else torch.cat(outs, 1))

    @staticmethod
    def get_degree_histogram(loader: Iterable[Any]) -> Tensor:
        """`deg`, from the batches or graphs of a training set, gnnops's or PyG's."""
        counts = torch.zeros(1, dtype=torch.long)
        for batch in loader:
            nodes = (
                batch.graph.num_nodes
                if isinstance(getattr(batch, "graph", None), Graph)
                else batch.num_nodes
            )
            degrees = batch.edge_index[1].cpu().bincount(minlength=nodes)
            found = degrees.bincount(minlength=len(counts))
            found[: len(counts)] += counts
            counts = found
        return counts


def _can_split(stack: Any) -> bool:
    return type(stack) is nn.Sequential and not is_hooked(stack) and is_plain_linear(stack[0])


def _statistics(
    pre: Any, x: Tensor, graph: Graph, edges: Tensor | None, reduces: Sequence[str]
) -> Tensor:
    """[N, len(reduces), F]. The first map of [h_v ‖ h_u ‖ e_uv] is a sum of three smaller ones."""
    first, *later = pre
    weights = first.weight.split(x.size(1), 1)
    target, source = linear(x, weights[0], first.bias), linear(x, weights[1])
    edges = None if edges is None else linear(edges, weights[2])
    if not later:
        return multi_aggregate(source, graph, reduces, edge_attr=edges, shift=target)
    messages = plus(at_sources(source, graph.plan) + at_targets(target, graph.plan), edges)
    for module in later:
        messages = module(messages)
    return multi_aggregate(messages, Graph.from_plan(by_target(graph.plan)), reduces)


def _update(post: Any, x: Tensor, statistics: Tensor, scales: Tensor) -> Tensor:
    """Scales the map's results, not its inputs, which are several times as wide."""
    first, *later = post
    (nodes, count), width = scales.shape, first.weight.size(0)
    own, others = first.weight.split([x.size(1), first.weight.size(1) - x.size(1)], 1)
    by_scaler = others.unflatten(1, (count, -1)).transpose(0, 1).flatten(0, 1)
    terms = linear(statistics.flatten(1), by_scaler).view(nodes * count, width)
    steps = torch.arange(nodes + 1, dtype=torch.int32, device=x.device)
    groups = plan_groups(steps * count, steps[:-1, None].expand(-1, count).flatten())
    out = plus(reduce_over(terms, groups, weight=scales.flatten()), linear(x, own, first.bias))
    for module in later:
        out = module(out)
    return out


def _activation(act: str | nn.Module, options: dict[str, Any]) -> nn.Module:
    if isinstance(act, nn.Module):
        return act
    names = {name.lower(): name for name in nn.modules.activation.__all__}
    if not isinstance(act, str) or (key := act.lower().replace("_", "")) not in names:
        raise ValueError(f"act must be a module, or the name of one in torch.nn, not {act!r}")
    return getattr(nn, names[key])(**options)
