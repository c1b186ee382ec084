"""What describes a data set, apart from its tensors."""

import hashlib
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Vocabulary = Sequence[Hashable]


def key_of(name: str) -> str:
    """A column's name without its letter case and its way of joining words."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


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
    reading: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The choices that shaped the features, which new data for a model must repeat."""
    offsets: Mapping[str, tuple[float, ...]] = field(default_factory=dict, hash=False)
    """What was subtracted from the columns of a field, as float32 could not hold their digits."""

    @property
    def target_kind(self) -> str:
        """One of "classes", "multilabel" and "regression"."""
        if self.classes is not None:
            return "classes"
        return "multilabel" if self.multilabel else "regression"

    def features(self, level: str) -> tuple[int, tuple[Vocabulary, ...], tuple[str, ...]]:
        """The number of attributes, the vocabularies and the column names of a "node" or "edge"."""
        if level == "node":
            return self.node_attributes, self.node_vocabularies, self.node_columns
        return self.edge_attributes, self.edge_vocabularies, self.edge_columns

    def columns(self, level: str) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
        """The names of the attributes and of the labels of a "node" or "edge", if all have one."""
        count, vocabularies, names = self.features(level)
        return (names[:count], names[count:]) if len(names) == count + len(vocabularies) else None

    @property
    def coding(self) -> str:
        """A digest of which label has which code, and of the attributes' offsets."""
        parts: list[Any] = [list(map(list, self.features(level)[1])) for level in ("node", "edge")]
        parts += sorted(item for item in self.offsets.items() if item[0] != "y")
        return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()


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
    roles: Mapping[str, str] = field(default_factory=dict)
    """The columns of one graph's tables that a link task reads otherwise: "class" and "link"."""
