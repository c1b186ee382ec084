"""Each target draws one input from `rng`, and returns whether gnnops accepted it.

Anything but a right result or a clear refusal raises.
"""

import random
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import networkx as nx
import torch

import gnnops
from gnnops.data import TARGET_KINDS, DataError, load, load_graph, scaffolds
from gnnops.data.conform import recoded
from tests.fuzz import samples

_INTEGERS = [-(2**63), -(2**31), -2, -1, 0, 1, 2, 3, 7, 2**31 - 1, 2**31, 2**32, 2**63 - 1]
_VALUES = [
    None,
    0,
    1,
    -1,
    2**70,
    0.5,
    1e300,
    float("nan"),
    "C",
    "",
    (1, 2),
    [0.5, 1],
    [[1], []],
    {},
]


def check(data):
    """What a model relies on."""
    whole, schema = data.whole, data.schema
    assert gnnops.aggregate(torch.ones(whole.num_nodes, 1), whole.graph).sum() == len(
        whole.edge_index.T
    )
    assert data.batch(torch.arange(len(data)).flip(0)).num_nodes == whole.num_nodes
    for level in ("node", "edge"):
        attributes, codes = (data.field(f"{level}_{kind}") for kind in ("attr", "label"))
        counts = torch.tensor(list(map(len, getattr(schema, f"{level}_vocabularies"))))
        assert getattr(schema, f"{level}_attributes") == (
            0 if attributes is None else attributes.size(1)
        )
        assert len(counts) == 0 if codes is None else ((codes >= 0) & (codes < counts)).all()
    for y in filter(torch.is_tensor, (data.y, data.field("node_y"))):
        if schema.classes is None:
            assert y.dtype == torch.float32 and y.size(1) == schema.outputs and not y.isinf().any()
        else:
            assert y.dtype == torch.long and ((y >= -1) & (y < len(schema.classes))).all()
    if (rows := data.field("row")) is not None:
        assert sorted([*rows.tolist(), *data.origin.problems]) == list(
            range(len(data.origin.names))
        )
    assert not any("\n" in note for note in data.notes)


def _read(rng, name, changes, **options):
    with TemporaryDirectory() as folder:
        path = samples.write(rng, Path(folder), name, changes)
        if name == "edge list":
            files = {key: Path(folder, f"{key}.csv") for key in ("labels", "features")}
            options |= {
                key: file for key, file in files.items() if not changes or rng.random() < 0.7
            }
        if name in ("edge list", "one graph's tables"):
            return load_graph(path, **options)
        kind = rng.choice([None] * 9 + list(TARGET_KINDS)) if changes else None
        return load(path, skip_bad=rng.random() < 0.5, target_kind=kind, **options)


@cache
def _schema(name):
    return _read(random.Random(0), name, 0).schema


def files(name, rng):
    like = _schema(name) if rng.random() < 0.25 else None
    try:
        data = _read(rng, name, rng.choice([1, 1, 2, 4]), like=like, directed=rng.random() < 0.1)
    except DataError as error:
        assert "\n" not in str(error)
        return False
    check(recoded(data, like) if like else data)
    if name.startswith("smi"):
        assert len(scaffolds(data)) == len(data)
    return True


def _integer(rng, below, odd):
    return rng.choice(_INTEGERS) if rng.random() < odd else rng.randrange(max(below, 1))


def graph(rng):
    odd, nodes = rng.choice([0, 0, 0.02, 0.3]), rng.choice([0, 1, 2, 5, 40, 3000])
    sources = rng.randrange(50) if rng.random() < 0.3 else None
    count = rng.choice([0, 1, 3, 30, 300])
    ends = [[_integer(rng, n, odd) for _ in range(count)] for n in (sources or nodes, nodes)]
    edge_index = torch.tensor(ends, dtype=torch.long).to(rng.choice([torch.long, torch.int32]))
    edge_index = rng.choice([edge_index, edge_index.T.contiguous().T, edge_index[:, ::2]])
    if rng.random() < odd:
        edge_index = rng.choice([edge_index.T, edge_index[0], edge_index.float(), edge_index[:1]])
    cuts = sorted(_integer(rng, nodes + 1, odd) for _ in range(rng.randrange(3)))
    ptr = rng.choice([None, None, torch.tensor([0, *cuts, nodes]), torch.tensor(cuts).long()])
    if rng.random() < odd:
        nodes = rng.choice([-1, -(2**63), 2**31 - 1, 2**31, 2**63 - 1])
    try:
        built = gnnops.Graph(edge_index, nodes if sources is None else (sources, nodes), ptr)
    except (ValueError, IndexError, TypeError, MemoryError):
        return False
    assert built.edge_index.equal(edge_index.long())
    assert built.in_degree().equal(edge_index[1].long().bincount(minlength=nodes))
    assert ptr is None or built.batch.equal(torch.repeat_interleave(ptr.diff()))
    return True


def _random_graph(rng, odd):
    kind = rng.choice([nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
    names = rng.choice([range(6), range(5, -1, -1), [0, 1, True, 2.0, -1, 2**70, "a", (1,)]])
    names, found = list(names)[: rng.randrange(9)], kind(y=rng.randrange(3))
    found.add_nodes_from(names, label="C")
    found.add_edges_from(rng.choices(names, k=2) for _ in range(rng.randrange(12)) if names)
    edges = [own for *_, own in found.edges(data=True)]
    for own in [found.graph, *found.nodes.values(), *edges]:
        if rng.random() < odd:
            key = rng.choice(["label", "label", "x", "edge_attr", "weight", "y", "split", 3])
            own[key] = rng.choice(_VALUES)
    views = [found, found, found.subgraph(names[1:]), nx.restricted_view(found, names[:1], [])]
    return rng.choice(views)


def networkx(rng):
    odd = rng.choice([0, 0.05, 0.5])
    graphs = [_random_graph(rng, odd) for _ in range(rng.randint(1, 4))]
    try:
        data = load(graphs) if rng.random() < 0.7 else load_graph(graphs[0])
    except DataError:
        return False
    check(data)
    for own, read in zip(graphs, data, strict=False):
        number = {node: i for i, node in enumerate(own)}
        expected = [[number[u], number[v]] for u, v in own.to_directed().edges()]
        assert sorted(read.edge_index.T.tolist()) == sorted(expected)
    return True


def collate(rng):
    data = load([_random_graph(rng, 0) for _ in range(rng.randint(1, 5))])
    dtype = rng.choice([torch.bool, torch.int16, torch.float32, torch.float64])
    values = torch.arange(int(data.sizes().sum()))[:, None].expand(-1, rng.randrange(4)).to(dtype)
    data, odd = data.with_field("extra", values, "node"), rng.choice([0, 0.2])
    ids = torch.tensor([_integer(rng, len(data), odd) for _ in range(rng.randrange(9))]).long()
    ids = rng.choice([ids, ids[::2], ids.int(), ids[None] if odd else ids])
    try:
        batch = data.batch(ids)
    except (IndexError, ValueError, TypeError):
        return False
    parts = values.split(data.sizes().tolist())
    assert batch.extra.equal(torch.cat([values[:0], *(parts[i] for i in ids.tolist())]))
    fresh = gnnops.Graph(batch.edge_index, batch.num_nodes, batch.ptr)
    assert all(map(torch.equal, batch.graph.plan, fresh.plan))
    return True


TARGETS = {name: partial(files, name) for name in samples.FORMATS} | {
    "Graph": graph,
    "NetworkX": networkx,
    "collate": collate,
}
