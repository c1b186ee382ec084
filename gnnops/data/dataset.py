"""The packed data set: all graphs in a few flat tensors, planned once."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, overload

import torch
from torch import Tensor

from gnnops._library import define
from gnnops.data.batch import Batch
from gnnops.data.errors import DataError
from gnnops.data.schema import Origin, Schema
from gnnops.plans.graph import Graph, Plan

LEVELS = ("graph", "node", "edge", "pair")
_FEATURES = ("node_attr", "node_label", "edge_attr", "edge_label")
PIECE = 1 << 20
"""The graphs, nodes and edges in one of `Dataset.pieces`, roughly."""
Selection = slice | Sequence[int] | Tensor


class _Column(NamedTuple):
    values: Tensor
    level: str  # the kind of its rows
    refers_to: str | None = None  # the kind of row that its values number
    closed: bool = False  # offsets, with one entry after the last row


def _coding(schema: Schema) -> str | None:
    coded = schema.node_vocabularies or schema.edge_vocabularies or set(schema.offsets) - {"y"}
    return schema.coding if coded else None


def _fake_collate(
    columns: list[Tensor], levels: Any, values: Any, closed: Any, starts: Tensor, ids: Tensor
) -> list[Tensor]:
    size = torch.library.get_ctx().new_dynamic_size
    joined = [column.new_empty(size(), *column.shape[1:]) for column in columns]
    return [*joined, starts.new_empty(starts.size(0), ids.size(0) + 1)]


_collate = define(
    "collate(Tensor[] columns, int[] levels, int[] values, int[] closed, Tensor starts, "
    "Tensor ids) -> Tensor[]",
    _fake_collate,
)


def _is_sound(parts: list[Tensor], starts: Tensor) -> bool:
    """Whether this is the plan of its own edges. The kernels trust a plan, and it was in a file."""
    plan = Plan(*parts[:6])
    try:
        edges = torch.stack([plan.sources(), plan.transposed().sources()])
        anew = Graph(edges, plan.num_targets, starts[1])
    except (IndexError, RuntimeError, ValueError):
        return False
    same = all(map(torch.equal, parts, [*anew.plan, *anew.batching()]))
    pairs = len(starts) < 4 or starts[3].diff().equal(starts[1].diff().square())
    return same and pairs and plan.in_offsets[starts[1]].long().equal(starts[2])


class Dataset:
    """Graphs with their features and targets. `gnnops.data.load` makes one.

    `data[i]` is one graph as a `Batch`; a slice, a list of positions or a mask gives a `Dataset`.

    Every tensor has rows of one *level* ("graph", "node", "edge" or "pair"), graph after graph. A
    batch is therefore a run of rows from each tensor, plans included, with no sort. The `with_`
    methods return a new data set that shares the old one's tensors.

    Attributes:
        notes: what the reader decided or left out, one line each.
        metric: the one that the source prescribes, as OGB does.
        non_links: for a link task, the unlinked pairs that its table lists: each one's two nodes,
            part and group.
        built: the keys of the structure that `Network.prepare` has added, by name.
        mapped: the path of a saved set that is larger than a piece. Training never holds it whole.
    """

    max_cost: int | None = None
    origin: Origin | None = None
    notes: tuple[str, ...] = ()
    metric: str | None = None
    non_links: Tensor | None = None
    mapped: str | None = None

    def __init__(self, graph: Graph, schema: Schema, name: str = "graphs") -> None:
        """`graph` is the batch of all graphs, its edges listed graph after graph."""
        self.name, self.schema, self.coding = name, schema, _coding(schema)
        self.built: dict[str, str] = {}
        ptr = graph.ptr
        self._starts = torch.stack([torch.arange(len(ptr)), ptr, graph.plan.in_offsets[ptr]])
        self._columns: dict[str, _Column] = {}
        self._steps: dict[str, Callable[[Batch], Any]] = {}
        self._add_graph(graph)

    @staticmethod
    def restored(
        fields: Mapping[str, tuple[Tensor, str]], starts: Tensor, schema: Schema, name: str
    ) -> Dataset:
        """From what `stored` gave: each tensor with its level. Set `mapped`, so that all that is
        cut from it is checked."""
        none = Graph(torch.empty(2, 0, dtype=torch.long), 0, torch.zeros(1, dtype=torch.long))
        new = Dataset(none, schema, name)
        if len(starts) < 3 or starts[:, 0].any() or any(own.diff().lt(0).any() for own in starts):
            raise ValueError("the graphs' first rows are out of order")
        for key in {**new._columns, **fields}:
            values, level = fields[key]
            new._columns[key] = new._columns.get(key, _Column(values, level))._replace(
                values=values
            )
        new._starts = starts
        new._cut(torch.arange(0))  # which checks the tensors' shapes
        return new

    def stored(self) -> tuple[Mapping[str, _Column], Tensor]:
        """Every tensor by name, the plan's included; and each graph's first row at each level."""
        return self._columns, self._starts

    @property
    def reading(self) -> Mapping[str, Any]:
        return self.schema.reading

    def with_field(self, name: str, values: Tensor, level: str) -> Dataset:
        """Adds or replaces a tensor with one row for each "graph", "node", "edge" or "pair".

        The pairs are all ordered ones within each graph, in the order of a `TupleSpace`.
        """
        if level not in LEVELS:
            raise ValueError(f"the levels are {', '.join(LEVELS)}, not {level!r}")
        new = self.without_field(name)
        if level == "pair" and len(self._starts) < len(LEVELS):
            ends = torch.nn.functional.pad(self.sizes().square().cumsum(0), (1, 0))
            new._starts = torch.cat([self._starts, ends[None]])
        if values.shape[:1] != (rows := int(new._starts[LEVELS.index(level), -1]),):
            raise ValueError(f"{name} needs {rows} rows, one a {level}, not {list(values.shape)}")
        new._columns[name] = _Column(values.detach().cpu().contiguous(), level)
        return new

    def without_field(self, name: str) -> Dataset:
        """What described the old values goes with them."""
        new = self._copy()
        new._columns.pop(name, None)
        for stale in self.built if name in _FEATURES else [name]:
            new.built.pop(stale, None)
        offsets = {key: own for key, own in self.schema.offsets.items() if key != name}
        if len(offsets) < len(self.schema.offsets):
            new = new.with_schema(offsets=offsets)
        if name == "node_attr" and "random_features" in self.reading:
            new = new.with_reading(random_features=None, seed=None)
        return new

    def with_schema(self, schema: Schema | None = None, **changes: Any) -> Dataset:
        """The same tensors, described anew."""
        new = self._copy()
        new.schema = replace(schema or self.schema, **changes)
        if schema or any(key.endswith(("vocabularies", "offsets")) for key in changes):
            new.coding = _coding(new.schema)
        return new

    def with_reading(self, **choices: Any) -> Dataset:
        """None takes a choice back."""
        reading = {**self.reading, **choices}
        return self.with_schema(reading={k: v for k, v in reading.items() if v is not None})

    def replaced(self, **attributes: Any) -> Dataset:
        new = self._copy()
        vars(new).update(attributes)
        return new

    def with_notes(self, *notes: str) -> Dataset:
        return self.replaced(notes=self.notes + notes)

    def with_node_features(self, values: Tensor) -> Dataset:
        """Has `values` [N, F] as the nodes' attributes, in place of their attributes and labels."""
        new = self.with_field("node_attr", values, "node").without_field("node_label")
        new = new.with_schema(node_attributes=values.size(1), node_vocabularies=(), node_columns=())
        return new.with_reading(normalize=None, no_attributes=None, own_features=True)

    def with_step(self, name: str, step: Callable[[Batch], Any]) -> Dataset:
        """Gives each batch the attributes in step(batch), which are cheaper made than stored."""
        return self.replaced(_steps=self._steps | {name: step})

    def with_costs(self, costs: Tensor, max_cost: int) -> Dataset:
        """Gives each graph a cost, such as its tuples, and a `Loader` its default `max_cost`."""
        if max_cost < 1:
            raise ValueError(f"max_cost must be at least 1, not {max_cost}")
        return self.with_field("cost", costs, "graph").replaced(max_cost=max_cost)

    @property
    def costs(self) -> Tensor:
        """What `with_costs` set; by default, node counts."""
        return self._columns["cost"].values if "cost" in self._columns else self.sizes()

    def sizes(self, level: str = "node") -> Tensor:
        """The number of rows of `level` in each graph."""
        return self._starts[LEVELS.index(level)].diff()

    def batch(self, ids: Tensor) -> Batch:
        """The graphs at these positions, and their plan, in one native call."""
        batch = self._assemble(self._cut(ids)[0])
        for step in self._steps.values():
            vars(batch).update(step(batch))
        return batch

    def pieces(self, ids: Tensor | None = None) -> Iterator[Dataset]:
        """The graphs at these positions, by default all, in data sets that are cheap to hold."""
        ids = torch.arange(len(self)) if ids is None else ids
        rows = sum(starts[ids + 1] - starts[ids] for starts in self._starts[:3])
        counts = (torch.as_tensor(rows).cumsum(0) // PIECE).unique_consecutive(return_counts=True)[
            1
        ]
        return (self[own] for own in ids.split(counts.tolist() or [0]))

    def manageable(self) -> Iterable[Dataset]:
        """The data set itself or, if it is mapped, its pieces."""
        return self.pieces() if self.mapped else [self]

    def sample(self, ids: Tensor | None = None) -> Dataset:
        """The graphs at these positions, by default all. Of a mapped set, evenly spaced ones that
        fill about one piece."""
        if not self.mapped:
            return self if ids is None else self[ids]
        ids = torch.arange(len(self)) if ids is None else ids
        return self[ids[:: 1 + int(self._starts[:3, -1].sum()) * len(ids) // (len(self) * PIECE)]]

    @property
    def whole(self) -> Batch:
        """All graphs as one batch that shares the stored tensors, without what steps derive."""
        whole = self._assemble({name: column.values for name, column in self._columns.items()})
        whole.built = {name: key for name, key in self.built.items() if name not in self._steps}
        return whole

    @property
    def y(self) -> Tensor | None:
        return self.field("y")

    def field(self, name: str) -> Tensor | None:
        """The stored tensor of this name, if there is one."""
        return self._columns[name].values if name in self._columns else None

    @property
    def shape(self) -> tuple[int]:
        """With this, scikit-learn selects graphs as it does the rows of an array."""
        return (len(self),)

    def __len__(self) -> int:
        return self._starts.size(1) - 1

    def __iter__(self) -> Iterator[Batch]:
        return (self[i] for i in range(len(self)))

    @overload
    def __getitem__(self, which: int) -> Batch: ...
    @overload
    def __getitem__(self, which: Selection) -> Dataset: ...
    def __getitem__(self, which: Any) -> Batch | Dataset:
        if isinstance(which, tuple) and which[-1:] and which[-1] is Ellipsis:
            which = which[0]
        ids = torch.as_tensor(range(len(self))[which] if isinstance(which, slice) else which)
        if ids.dtype == torch.bool:
            ids = torch.arange(len(self))[ids]
        ids = torch.where(ids < 0, ids + len(self), ids) if ids.numel() else ids.long()
        if ids.dim() == 0:
            return self.batch(ids[None])
        new = self._copy()
        (tensors, new._starts), new.mapped = self._cut(ids), None
        new._columns = {n: c._replace(values=tensors[n]) for n, c in self._columns.items()}
        return new

    def __repr__(self) -> str:
        graphs, nodes, edges = self._starts[:3, -1].tolist()
        return f"Dataset({self.name!r}, graphs={graphs}, nodes={nodes}, directed_edges={edges})"

    def _copy(self) -> Dataset:
        new = copy.copy(self)
        new._columns, new.built = self._columns.copy(), self.built.copy()
        return new

    def _add_graph(self, graph: Graph) -> None:
        plan, (ptr, batch) = graph.plan, graph.batching()
        if not batch[plan.transposed().sources()].diff().ge(0).all():
            raise ValueError("the edges must be listed graph after graph")
        columns = [
            _Column(plan.in_offsets, "node", "edge", closed=True),
            _Column(plan.in_sources, "edge", "node"),
            _Column(plan.in_edges, "edge", "edge"),
            _Column(plan.out_offsets, "node", "edge", closed=True),
            _Column(plan.out_targets, "edge", "node"),
            _Column(plan.out_edges, "edge", "edge"),
            _Column(ptr, "graph", "node", closed=True),
            _Column(batch, "node", "graph"),
        ]
        self._columns.update({f"graph.{i}": column for i, column in enumerate(columns)})

    def _cut(self, ids: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        number: dict[str | None, int] = {name: i for i, name in enumerate([None, *LEVELS], -1)}
        values, levels, refers_to, closed = zip(*self._columns.values(), strict=True)
        *tensors, starts = _collate(
            values,
            [number[level] for level in levels],
            [number[level] for level in refers_to],
            [int(flag) for flag in closed],
            self._starts,
            ids,
        )
        found = dict(zip(self._columns, tensors, strict=True))
        if self.mapped and not _is_sound([found[f"graph.{i}"] for i in range(8)], starts):
            raise DataError(f"{self.mapped}: it is damaged, as its edges do not fit its graphs")
        return found, starts

    def _assemble(self, tensors: dict[str, Any]) -> Batch:
        *plan, ptr, batch = (tensors.pop(f"graph.{i}") for i in range(8))
        tensors["graph"] = Graph.of(_plan=Plan(*plan), _ptr=ptr, _batch=batch)
        counts = [len(vocabulary) for vocabulary in self.schema.node_vocabularies]
        return Batch.of(**tensors, label_counts=counts, coding=self.coding, built=self.built)
