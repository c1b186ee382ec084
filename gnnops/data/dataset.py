"""The packed data set: all graphs in a few flat tensors, planned once."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, overload

import torch
from torch import Tensor

from gnnops._library import define
from gnnops.data.batch import Batch
from gnnops.data.errors import DataError
from gnnops.data.records import key_of, listing
from gnnops.plans.graph import Graph, Plan

Vocabulary = Sequence[Hashable]
_LEVELS = ("graph", "node", "edge")
Selection = slice | Sequence[int] | Tensor


@dataclass(frozen=True)
class Schema:
    """What a model must know of a data set. A vocabulary lists the value behind each code."""

    node_attributes: int = 0
    edge_attributes: int = 0
    node_vocabularies: tuple[Vocabulary, ...] = ()
    edge_vocabularies: tuple[Vocabulary, ...] = ()
    classes: Vocabulary | None = None
    """The value behind each class; None for regression, and without targets."""
    outputs: int = 0
    """The number of classes or of target columns."""
    multilabel: bool = False
    """Whether each target column holds 0 or 1, and not a quantity."""
    targets: tuple[str, ...] = ()
    """The names of the target columns, if the source has any."""
    node_columns: tuple[str, ...] = ()
    """The names of the nodes' attributes and then of their labels, if the source has any."""
    edge_columns: tuple[str, ...] = ()

    @property
    def target_kind(self) -> str:
        """One of "classes", "multilabel" and "regression"."""
        if self.classes is not None:
            return "classes"
        return "multilabel" if self.multilabel else "regression"

    def columns(self, level: str) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
        """The names of the attributes and of the labels of a "node" or "edge", if all have one."""
        names, count = getattr(self, f"{level}_columns"), getattr(self, f"{level}_attributes")
        named = len(names) == count + len(getattr(self, f"{level}_vocabularies"))
        return (names[:count], names[count:]) if named else None

    @property
    def coding(self) -> str:
        """A digest of which label has which code."""
        vocabularies = [
            list(map(list, own)) for own in (self.node_vocabularies, self.edge_vocabularies)
        ]
        return hashlib.blake2b(repr(vocabularies).encode(), digest_size=8).hexdigest()


@dataclass(frozen=True)
class Origin:
    """The rows of the file behind a data set: its graphs or, from `load_graph`, its nodes.

    The field "row" of the data set gives each graph's position in `names`.
    """

    key: str
    """What the names are, such as "smiles"."""
    names: Sequence[str]
    problems: Mapping[int, str]
    """For each row that was left out, its line and the cause."""
    further: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """Further columns that tell the rows apart, by name."""


class _Column(NamedTuple):
    values: Tensor
    level: str  # the kind of its rows
    refers_to: str | None = None  # the kind of row that its values number
    closed: bool = False  # offsets, with one entry after the last row


def _recode(codes: Tensor, own: Vocabulary, wanted: Vocabulary) -> tuple[Tensor, Vocabulary]:
    """Negative codes, which stand for no value, are kept."""
    number = {value: code for code, value in enumerate(wanted)}
    table = torch.tensor([number.setdefault(value, len(number)) for value in own], dtype=torch.long)
    return table[codes.clamp(min=0)].where(codes >= 0, codes), tuple(number)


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


class Dataset:
    """Graphs with their features and targets. `gnnops.data.load` makes one.

    `data[i]` is one graph as a `Batch`; a slice, a list of positions or a mask gives a `Dataset`.

    Every tensor has rows of one *level* ("graph", "node" or "edge"), graph
    after graph. A batch is therefore a run of rows from each tensor, plans included, with no sort.
    The `with_` methods return a new data set that shares the old one's tensors.
    """

    def __init__(self, graph: Graph, schema: Schema, name: str = "graphs") -> None:
        """`graph` is the batch of all graphs, its edges listed graph after graph."""
        self.name = name
        self._set_schema(schema)
        self.max_cost: int | None = None
        self.origin: Origin | None = None
        self.reading: Mapping[str, Any] = {}
        """The choices that shaped its features, which new data for a model must repeat."""
        self.notes: tuple[str, ...] = ()
        """What the reader decided or left out, one line each."""
        ptr = graph.ptr
        self._starts = torch.stack([torch.arange(len(ptr)), ptr, graph.plan.in_offsets[ptr]])
        self._columns: dict[str, _Column] = {}
        self._steps: list[Callable[[Batch], None]] = []
        self._add_graph(graph)

    def recoded(self, schema: Schema) -> Dataset:
        """The same graphs in the label and class codes of `schema`; new values come last."""
        for level in ("node", "edge"):
            self.require_columns(schema, f"{level}_columns")
        new, changes = self._copy(), dict[str, Any]()
        new._coding = self._coding and schema.coding
        for name, kind in (
            ("node_label", "node_vocabularies"),
            ("edge_label", "edge_vocabularies"),
        ):
            own, wanted = getattr(self.schema, kind), getattr(schema, kind)
            if own != wanted and len(own) == len(wanted):
                column = self._columns[name]
                codes, changes[kind] = zip(*map(_recode, column.values.T, own, wanted), strict=True)
                new._columns[name] = column._replace(values=torch.stack(codes, 1))
        if self.schema.classes and schema.classes and self.schema.classes != schema.classes:
            name = "y" if "y" in self._columns else "node_y"
            column = self._columns[name]
            y, changes["classes"] = _recode(column.values, self.schema.classes, schema.classes)
            new._columns[name] = column._replace(values=y)
        new.schema = replace(self.schema, **changes)
        return new

    def require_columns(self, schema: Schema, kind: str) -> None:
        """Raises if both schemas name these columns, and differently."""
        own, wanted = (list(map(key_of, getattr(one, kind))) for one in (self.schema, schema))
        if own and wanted and own != wanted:
            raise DataError(
                f"{self.name} has the columns {listing(own)}, but the model {listing(wanted)}; "
                "load it with like=model.schema"
            )

    def with_field(self, name: str, values: Tensor, level: str) -> Dataset:
        """Adds or replaces a tensor with one row for each "graph", "node" or "edge"."""
        rows = int(self._starts[_LEVELS.index(level), -1])
        if values.shape[:1] != (rows,):
            raise ValueError(
                f"{name} must have {rows} rows, one a {level}, not {list(values.shape)}"
            )
        new = self._changing(name)
        new._columns[name] = _Column(values.detach().cpu().contiguous(), level)
        return new

    def without_field(self, name: str) -> Dataset:
        new = self._changing(name)
        new._columns.pop(name, None)
        return new

    def with_schema(self, schema: Schema) -> Dataset:
        """The same tensors, described anew."""
        new = self._copy()
        new._set_schema(schema)
        return new

    def with_reading(self, **choices: Any) -> Dataset:
        new = self._copy()
        new.reading = {**self.reading, **choices}
        return new

    def with_notes(self, *notes: str) -> Dataset:
        new = self._copy()
        new.notes += notes
        return new

    def with_node_features(self, values: Tensor) -> Dataset:
        """Has `values` [N, F] as the nodes' attributes, in place of their attributes and labels."""
        new = self.with_field("node_attr", values, "node").without_field("node_label")
        return new.with_schema(
            replace(
                self.schema, node_attributes=values.size(1), node_vocabularies=(), node_columns=()
            )
        )

    def with_step(self, step: Callable[[Batch], None]) -> Dataset:
        """Has `step` add to each batch what is cheaper to derive than to store."""
        new = self._copy()
        new._steps.append(step)
        return new

    def with_costs(self, costs: Tensor, max_cost: int) -> Dataset:
        """Gives each graph a cost, such as its tuples, and a `Loader` its default `max_cost`."""
        if max_cost < 1:
            raise ValueError(f"max_cost must be at least 1, not {max_cost}")
        new = self.with_field("cost", costs, "graph")
        new.max_cost = max_cost
        return new

    @property
    def costs(self) -> Tensor:
        """What `with_costs` set; by default, node counts."""
        return self._columns["cost"].values if "cost" in self._columns else self.sizes()

    def sizes(self, level: str = "node") -> Tensor:
        """The number of rows of `level` in each graph."""
        return self._starts[_LEVELS.index(level)].diff()

    def batch(self, ids: Tensor) -> Batch:
        """The graphs at these positions, and their plan, in one native call."""
        batch = self._assemble(self._cut(ids)[0])
        for step in self._steps:
            step(batch)
        return batch

    @property
    def whole(self) -> Batch:
        """All graphs as one batch that shares the stored tensors, without what steps derive."""
        return self._assemble({name: column.values for name, column in self._columns.items()})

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
        ids = (
            torch.tensor(range(len(self))[which])
            if isinstance(which, slice)
            else torch.as_tensor(which)
        )
        if ids.dtype == torch.bool:
            ids = torch.arange(len(self))[ids]
        ids = torch.where(ids < 0, ids + len(self), ids) if ids.numel() else ids.long()
        if ids.dim() == 0:
            return self.batch(ids[None])
        new = self._copy()
        tensors, new._starts = self._cut(ids)
        new._columns = {n: c._replace(values=tensors[n]) for n, c in self._columns.items()}
        return new

    def __repr__(self) -> str:
        graphs, nodes, edges = self._starts[:, -1].tolist()
        return f"Dataset({self.name!r}, graphs={graphs}, nodes={nodes}, directed_edges={edges})"

    def _copy(self) -> Dataset:
        new = copy.copy(self)
        for name in ("_columns", "_steps"):
            setattr(new, name, getattr(self, name).copy())
        return new

    def _changing(self, name: str) -> Dataset:
        """A copy in which this field is about to change. Other node attributes are not random."""
        new = self._copy()
        if name == "node_attr":
            new.reading = {k: v for k, v in self.reading.items() if k != "random_features"}
        return new

    def _set_schema(self, schema: Schema) -> None:
        self.schema = schema
        labelled = schema.node_vocabularies or schema.edge_vocabularies
        self._coding = schema.coding if labelled else None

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
        number: dict[str | None, int] = {name: i for i, name in enumerate([None, *_LEVELS], -1)}
        values, levels, refers_to, closed = zip(*self._columns.values(), strict=True)
        *tensors, starts = _collate(
            values,
            [number[level] for level in levels],
            [number[level] for level in refers_to],
            [int(flag) for flag in closed],
            self._starts,
            ids,
        )
        return dict(zip(self._columns, tensors, strict=True)), starts

    def _assemble(self, tensors: dict[str, Any]) -> Batch:
        *plan, ptr, batch = (tensors.pop(f"graph.{i}") for i in range(8))
        tensors["graph"] = Graph.of(_plan=Plan(*plan), _ptr=ptr, _batch=batch)
        counts = [len(vocabulary) for vocabulary in self.schema.node_vocabularies]
        return Batch.of(**tensors, label_counts=counts, coding=self._coding)
