"""`propagate` and `edge_updater` on a plan, for any `MessagePassing`."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing

from gnnops._compat import has_global_hooks
from gnnops.ops.statistics import multi_aggregate
from gnnops.plans.graph import Graph
from gnnops.pyg.aggregations import BASIC, reductions
from gnnops.pyg.edges import SOURCE, TARGET, edges_of
from gnnops.pyg.fusion.deferred import Deferred, settled
from gnnops.pyg.fusion.forms import Along, Ends, gathered, reduced
from gnnops.pyg.fusion.stand_ins import CALL, Call, is_features, is_index
from gnnops.pyg.fusion.vetting import Vetting, is_plain

Parameters = dict[str, Any]  # the names that a method takes, with their defaults

_EMPTY = inspect.Parameter.empty
_ENDS = {"_j": SOURCE, "_i": TARGET}
_SPECIAL = frozenset(MessagePassing.special_args)

# For each layer whose last call stored its messages, why. The report reads it.
STORED: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


@cache
def _parameters(method: Callable[..., Any], skip: int) -> Parameters:
    found = list(inspect.signature(method).parameters.values())[skip:]
    return {parameter.name: parameter.default for parameter in found}


def message_methods(layer: Any) -> list[str]:
    """The methods of `layer` that handle its messages, apart from PyG's own `aggregate`."""
    is_stock = type(layer).aggregate is MessagePassing.aggregate
    return ["message"] if is_stock else ["message", "aggregate"]


class Step:
    """The arguments of one call, collected by PyG's rules."""

    def __init__(self, layer: Any, edge_index: Tensor, counts: list[int], given: dict[str, Any]):
        self.layer, self.given, self.edge_index = layer, given, edge_index
        forward = layer.flow == "source_to_target"
        plain = edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index
        edges = edges_of(plain, (counts[0], counts[1]))
        self.along = Along(edges if forward else edges.flipped)
        self.call = Call(self.along.edges, edge_index[int(forward)])
        self.counts, self.forward = counts, forward
        self.vetting = Vetting()

    @staticmethod
    def of(
        layer: Any, edge_index: Any, size: Any, given: dict[str, Any], wanted: list[Parameters]
    ) -> "Step | None":
        """None for a call that is unusual or wrong, which PyG then runs or refuses."""
        plain = edge_index
        if isinstance(edge_index, EdgeIndex):
            if layer.SUPPORTS_FUSED_EDGE_INDEX:
                return None
            plain, size = edge_index.as_tensor(), edge_index.sparse_size()
        if not is_index(plain, 2) or plain.size(0) != 2 or plain.size(1) < 2:
            return None
        forward = layer.flow == "source_to_target"
        counts: list[Any] = [None, None] if size is None else list(size)
        for parameters in wanted:
            for name, default in parameters.items():
                if name in _SPECIAL:
                    continue
                end = _ENDS.get(name[-2:])
                if end is None:
                    if default is _EMPTY and name not in given:
                        return None
                    continue
                value = given.get(name[:-2], _EMPTY)
                if isinstance(value, (tuple, list)):
                    # PyG's two versions of propagate disagree on a pair under the other flow.
                    if len(value) != 2 or (not forward and value[0] is not value[1]):
                        return None
                    tables = list(enumerate(value))
                else:
                    tables = [(end if forward else 1 - end, value)]
                for row, table in tables:
                    if table is None:
                        continue
                    if (
                        not isinstance(table, Tensor)
                        or not -table.dim() <= layer.node_dim < table.dim()
                    ):
                        return None
                    if counts[row] not in (None, table.size(layer.node_dim)):
                        return None
                    counts[row] = table.size(layer.node_dim)
        sources = counts[int(not forward)]
        if sources is None:
            return None
        counts = [int(sources if count is None else count) for count in counts]
        return Step(layer, edge_index, counts, given)

    def can_defer(self, methods: list[str]) -> bool:
        obstacles = (self.vetting.method(self.layer, name) for name in methods)
        self.along.cause = next(filter(None, obstacles), "")
        if has_global_hooks() or not all(map(is_plain, self.given.values())):
            self.along.cause = "may reach code that gnnops cannot read"
        return not self.along.cause

    def arguments(self, parameters: Parameters, defer: bool) -> dict[str, Any]:
        return {name: self._argument(name, default, defer) for name, default in parameters.items()}

    def _argument(self, name: str, default: Any, defer: bool) -> Any:
        if name in _SPECIAL:
            return self.special(name)
        end = _ENDS.get(name[-2:])
        if end is None:
            return self.given.get(name, default)
        table = self.given[name[:-2]]
        table = table[end] if isinstance(table, (tuple, list)) else table
        if table is None:
            return None
        axis = self.layer.node_dim % table.dim()
        if not (is_features(table) and table.numel()):
            return table.index_select(axis, self.special(f"edge_index{name[-2:]}"))
        if defer:
            return Deferred(Ends(self.along, {end: table}, axis))
        return gathered(self.along.edges, table, end, axis)

    def special(self, name: str) -> Any:
        edge_index, edges = self.edge_index, self.along.edges
        if name in ("index", "edge_index_i"):
            return self.call.targets
        if name in ("dim_size", "size_i", "size_j"):
            return edges.counts[SOURCE if name == "size_j" else TARGET]
        if name == "edge_index_j":
            return edge_index[int(not self.forward)]
        if name == "ptr" and isinstance(edge_index, EdgeIndex):
            is_sorted = edge_index.is_sorted_by_col if self.forward else edge_index.is_sorted_by_row
            return (
                edges.graph.plan.in_offsets.to(edge_index.dtype, copy=True) if is_sorted else None
            )
        return {"edge_index": edge_index, "size": self.counts}.get(name)

    def settle_attributes(self) -> None:
        """Computes what the layer kept for later, as in `self.last = x_j`."""
        for owner, name in self.vetting.stored:
            if name in owner.__dict__:
                owner.__dict__[name] = settled(owner.__dict__[name])


def propagate(layer: Any, edge_index: Any, size: Any, given: dict[str, Any]) -> tuple[Any] | None:
    """The result in a tuple, or None if PyG must run this call."""
    kind, methods = type(layer), message_methods(layer)
    for_message, for_update = _parameters(kind.message, 1), _parameters(kind.update, 2)
    for_aggregate = _parameters(kind.aggregate, 2) if "aggregate" in methods else {}
    step = Step.of(layer, edge_index, size, given, [for_message, for_aggregate, for_update])
    if step is None:
        return None
    defer = step.can_defer(methods)
    token = CALL.set(step.call)
    try:
        messages = layer.message(**step.arguments(for_message, defer))
        if "aggregate" in methods:
            out = settled(layer.aggregate(messages, **step.arguments(for_aggregate, False)))
        else:
            out = _aggregate(step, messages)
        step.settle_attributes()
    finally:
        CALL.reset(token)
    _note(step, defer, messages)
    return (layer.update(out, **step.arguments(for_update, False)),)


def _note(step: Step, deferred: bool, messages: Any) -> None:
    along = step.along
    width = messages.numel() // along.edges.size if isinstance(messages, (Tensor, Deferred)) else 0
    if not deferred:
        STORED[step.layer] = f"its message {along.cause}"
    elif along.stored >= width > 1 or (isinstance(messages, Tensor) and width > 1):
        STORED[step.layer] = f"no kernel has its {along.cause or 'formula'}"
    else:
        STORED.pop(step.layer, None)


def _aggregate(step: Step, messages: Any) -> Any:
    layer, along = step.layer, step.along
    names, edges = reductions(layer.aggr_module), along.edges
    deferred = isinstance(messages, Deferred)
    fits = names and (deferred or is_features(messages)) and not has_global_hooks()
    if fits and -messages.dim() <= layer.node_dim < messages.dim():
        axis = layer.node_dim % messages.dim()
        if deferred and messages.form.axis == axis:
            form = messages.form
            if names in BASIC:
                return form.total(names[0])
            if isinstance(form, Ends) and SOURCE in form.tables and (axis, messages.ndim) == (0, 2):
                source, target = form.tables[SOURCE], form.tables.get(TARGET)
                return multi_aggregate(source, edges.graph, names, shift=target).flatten(1)
        messages = settled(messages, "aggregation")
        if messages.size(axis) == edges.size and messages.numel():
            if names in BASIC:
                return reduced(along, messages, axis, names[0], None)
            if (axis, messages.dim()) == (0, 2):
                groups = Graph.from_plan(edges.groups(TARGET))
                return multi_aggregate(messages, groups, names).flatten(1)
    messages = settled(messages, "aggregation")
    return layer.aggregate(messages, step.call.targets, step.special("ptr"), edges.counts[TARGET])


def edge_updater(layer: Any, edge_index: Any, size: Any, given: dict[str, Any]) -> Any:
    """As `propagate`, for `edge_update`."""
    parameters = _parameters(type(layer).edge_update, 1)
    step = Step.of(layer, edge_index, size, given, [parameters])
    if step is None:
        return None
    token = CALL.set(step.call)
    try:
        out = layer.edge_update(**step.arguments(parameters, step.can_defer(["edge_update"])))
        step.settle_attributes()
    finally:
        CALL.reset(token)
    return (settled(out),)
