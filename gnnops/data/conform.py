"""Reading choices that act on packed graphs, and how new data repeats those of a model."""

from typing import Any

import torch
from torch import Tensor

from gnnops.data.columns import spelling
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError, listing, require_one_graph
from gnnops.data.pack import numbers_of, with_numbers
from gnnops.data.schema import Schema, Vocabulary, key_of
from gnnops.plans.graph import Graph

_LIKE = "load it with like=model.schema"


def without_attributes(data: Dataset) -> Dataset:
    """Only the labels of nodes and edges, which is how most published TU figures were obtained."""
    for level in ("node", "edge"):
        count, _, names = data.schema.features(level)
        changes: Any = {f"{level}_attributes": 0, f"{level}_columns": names[count:]}
        data = data.without_field(f"{level}_attr").with_schema(**changes)
    return data.with_reading(no_attributes=True, normalize=None)


def with_random_features(data: Dataset, width: int = 3, seed: int = 0) -> Dataset:
    """`data` with `width` standard normal values in place of each node's labels and attributes.

    A model can then learn only from the edges. `fit` draws new values for each training step.
    """
    if width < 1:
        raise ValueError(f"the width of random features must be at least 1, not {width}")
    values = torch.randn(data.whole.num_nodes, width, generator=torch.Generator().manual_seed(seed))
    new = data.with_node_features(values)
    return new.with_reading(random_features=width, seed=seed, own_features=None)


def normalized(data: Dataset) -> Dataset:
    if (x := numbers_of(data, "node_attr")) is None:
        raise DataError(f"{data.name}: the nodes have no continuous features to normalize")
    x = torch.nn.functional.normalize(x, p=1).to(data.whole.node_attr.dtype)  # type: ignore[union-attr]
    return data.with_field("node_attr", x, "node").with_reading(normalize=True)


def with_edges(data: Dataset, kept: Tensor) -> Dataset:
    """One graph with only some of its edges, and without targets."""
    whole = data.whole
    graph = Graph(whole.edge_index[:, kept], whole.num_nodes, whole.ptr)
    new = Dataset(graph, data.schema, data.name).replaced(origin=data.origin, notes=data.notes)
    for name in ("node_attr", "node_label", "edge_attr", "edge_label", "edge_split", "edge_group"):
        if (values := data.field(name)) is not None:
            new = new.with_field(name, values if name[0] == "n" else values[kept], name[:4])
    return new.with_schema(data.schema, classes=None, outputs=0, targets=())


def for_links(data: Dataset) -> Dataset:
    """One graph as a link task reads its tables: a column that says which rows are links is no
    feature, the other rows are no edges, and what would be the nodes' class is a feature."""
    require_one_graph(data.name, len(data))
    if data.reading.get("links"):
        return data
    whole, roles = data.whole, data.origin.roles if data.origin else {}
    linked = getattr(whole, "edge_linked", torch.ones(whole.graph.num_edges, dtype=torch.bool))
    new = with_edges(data, linked).with_reading(links=True)
    if not linked.all():
        none = torch.full(linked.shape, -1)
        marks = [getattr(whole, name, none) for name in ("edge_split", "edge_group")]
        new.non_links = torch.stack([*whole.edge_index, *marks])[:, ~linked]
    count, vocabularies, names = new.schema.features("edge")
    if roles.get("link") in names:
        place = names.index(roles["link"])
        name, column = ("edge_attr", place) if place < count else ("edge_label", place - count)
        values: Any = numbers_of(new, name)
        values, new = values[:, torch.arange(values.size(1)) != column], new.without_field(name)
        if values.size(1) and place < count:
            new = with_numbers(new, name, values.numpy(), "edge", None)
        elif values.size(1):
            new = new.with_field(name, values, "edge")
        new = new.with_schema(
            edge_attributes=count - (place < count),
            edge_vocabularies=tuple(v for i, v in enumerate(vocabularies, count) if i != place),
            edge_columns=names[:place] + names[place + 1 :],
        )
    count, vocabularies, names = new.schema.features("node")
    if "class" in roles and (names or not count):  # else the features are the user's, or random
        classes: Any = data.schema.classes
        codes: Any = [whole.node_label] * bool(names[count:])
        codes.append(whole.node_y[:, None] % (len(classes) + 1))
        new = new.with_field("node_label", torch.cat(codes, 1), "node").with_schema(
            node_vocabularies=(*(vocabularies if names else ()), (*classes, None)),
            node_columns=(*names, roles["class"]),
        )
    return new


def repeated(data: Dataset, like: Schema) -> Dataset:
    """`data` after the steps of the reading of `like` that it still lacks."""
    wanted, own = like.reading, data.reading
    data = for_links(data) if wanted.get("links") else data
    if own.get("directed", wanted.get("directed")) != wanted.get("directed", own.get("directed")):
        edges = data.whole.edge_index
        if wanted["directed"] or not edges.unique(dim=1).equal(edges.flip(0).unique(dim=1)):
            raise DataError(f"{data.name}: the model has directed={wanted['directed']}; {_LIKE}")
    if wanted.get("no_attributes") and not own.get("no_attributes"):
        data = without_attributes(data)
    if "random_features" in wanted:
        drawn = own.get("own_features") or own.get("random_features") == wanted["random_features"]
        return (
            data if drawn else with_random_features(data, wanted["random_features"], wanted["seed"])
        )
    if own.get("normalize") and not wanted.get("normalize") and like.node_attributes:
        raise DataError(f"{data.name}: the model reads features that are not normalized; {_LIKE}")
    return normalized(data) if wanted.get("normalize") and not own.get("normalize") else data


def with_features_of(data: Dataset, like: Schema) -> Dataset:
    """Only the kinds of feature that a model reads. Raises if one is lacking."""
    for level in ("node", "edge"):
        (attributes, vocabularies, columns), own = like.features(level), data.schema.features(level)
        if level == "node" and like.reading.get("own_features") and own[0] != attributes:
            continue  # the caller gives them next
        if not data.sizes(level).any():  # nothing shows which features there would be
            own, empty = like.features(level), torch.empty(0, attributes + len(vocabularies))
            data = with_numbers(data, f"{level}_attr", empty[:, :attributes], level, like)
            data = data.with_field(f"{level}_label", empty[:, attributes:].long(), level)
        if (
            vocabularies
            and not (own[1] or columns)
            and own[0] == sum(map(len, vocabularies), attributes)
        ):
            continue  # as PyG has labels, which a model takes too
        data = data if attributes else data.without_field(f"{level}_attr")
        data = data if vocabularies else data.without_field(f"{level}_label")
        own = own[0] if attributes else 0, own[1] if vocabularies else (), own[2]
        renamed = own[2] and not set(map(key_of, columns)) <= set(map(key_of, own[2]))
        if renamed or (own[0], len(own[1])) != (attributes, len(vocabularies)):
            bare = level == "node" and len(data) == 1 and not (own[0] or own[1])
            raise DataError(
                f"{data.name}: the model needs {_described(*like.features(level))} for each "
                f"{level}, but there are {_described(*own)}"
                + "; an edge list's go in features= (--features)"
                * bare
            )
        keys = (f"{level}_{part}" for part in ("attributes", "vocabularies", "columns"))
        data = data.with_schema(None, **dict(zip(keys, (attributes, own[1], columns), strict=True)))
    return data


def _described(attributes: int, vocabularies: Any, columns: Any) -> str:
    names = f" ({listing(columns)})" if columns else ""
    return f"{attributes} attribute(s) and {len(vocabularies)} label(s){names}"


def recoded(data: Dataset, schema: Schema) -> Dataset:
    """`data` as `schema` reads it, in its label and class codes. New values come last."""
    data = repeated(data, schema)
    for level in ("node", "edge"):
        (_, own, names), (_, wanted, known) = data.schema.features(level), schema.features(level)
        if names and known and list(map(key_of, names)) != list(map(key_of, known)):
            cause = f"has the columns {listing(names)}, but the model {listing(known)}"
            raise DataError(f"{data.name} {cause}; {_LIKE}")
        if own != wanted and len(own) == len(wanted):
            labels: Any = data.field(f"{level}_label")
            codes, vocabularies = zip(*map(_recode, labels.T, own, wanted), strict=True)
            data = data.with_field(f"{level}_label", torch.stack(codes, 1), level)
            data = data.with_schema(None, **{f"{level}_vocabularies": vocabularies})
    for name, level in (("node_attr", "node"), ("edge_attr", "edge"), ("y", "graph")):
        values, offsets = numbers_of(data, name), schema.offsets.get(name)
        if values is not None and values.dim() == 2 and data.schema.offsets.get(name) != offsets:
            if values.dtype != torch.float64 and name != "y":
                raise DataError(f"{data.name}: float32 has lost digits of {name}; {_LIKE}")
            data = with_numbers(data, name, values.numpy(), level, schema)
    if data.schema.classes and schema.classes and data.schema.classes != schema.classes:
        name, level = ("node_y", "node") if data.y is None else ("y", "graph")
        y, classes = _recode(getattr(data.whole, name), data.schema.classes, schema.classes)
        data = data.with_field(name, y, level).with_schema(classes=classes)
    return data.replaced(coding=data.coding and schema.coding)


def _recode(codes: Tensor, own: Vocabulary, wanted: Vocabulary) -> tuple[Tensor, Vocabulary]:
    """Negative codes, which stand for no value, are kept."""
    number = {value: code for code, value in enumerate(wanted)}
    alike = {spelling(value): value for value in wanted} if set(own) - set(number) else {}
    known = (value if value in number else alike.get(spelling(value), value) for value in own)
    table = torch.tensor([number.setdefault(value, len(number)) for value in known] + [-1])
    return table[codes], tuple(number)
