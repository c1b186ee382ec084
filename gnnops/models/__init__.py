"""Full models, by name."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from gnnops.data import Dataset, Schema
from gnnops.models.autobahn import Autobahn
from gnnops.models.base import Network
from gnnops.models.gin import GIN
from gnnops.models.id_gnn import IDGNNFast, IDGNNFull
from gnnops.models.marked import DropGNN, MarkedGNN
from gnnops.models.message_passing import GAT, GCN, GMT, PNA, SAGE, GatedGCN, Transformer
from gnnops.models.structural import GSN, BallGNN, GraphSNN, SubgraphGNN
from gnnops.models.subsets import SetGNN
from gnnops.models.topology import GFL, TopologicalGCN
from gnnops.models.tuples import PPGN, CountingTupleGNN, TupleGNN

_MODELS: dict[str, Callable[..., Network]] = {
    "gin": GIN,
    "gcn": GCN,
    "sage": SAGE,
    "gat": GAT,
    "transformer": Transformer,
    "gmt": GMT,
    "pna": PNA,
    "gated-gcn": GatedGCN,
    **{f"{k}-wl-gnn": partial(TupleGNN, k, ["all"]) for k in (2, 3)},
    **{f"delta-{k}-gnn": partial(TupleGNN, k, ["local", "nonlocal"]) for k in (2, 3)},
    **{f"delta-{k}-lgnn": partial(TupleGNN, k, ["local"]) for k in (2, 3)},
    **{f"delta-{k}-lgnn+": partial(CountingTupleGNN, k) for k in (2, 3)},
    "ppgn": PPGN,
    "togl": TopologicalGCN,
    "gfl": GFL,
    "2-gnn": partial(SetGNN, [2]),
    "3-gnn": partial(SetGNN, [3]),
    "1-2-gnn": partial(SetGNN, [1, 2]),
    "1-2-3-gnn": partial(SetGNN, [1, 2, 3]),
    "autobahn": Autobahn,
    "m1": MarkedGNN,
    "m2": partial(MarkedGNN, k=2),
    "drop-gnn": DropGNN,
    "id-gnn-fast": IDGNNFast,
    "id-gnn-full": IDGNNFull,
    "gsn": partial(GSN, "node"),
    "gsn-edge": partial(GSN, "edge"),
    **{f"s{k}": partial(SubgraphGNN, k=k) for k in (3, 4)},
    **{f"n{k}": partial(BallGNN, k=k) for k in (1, 2)},
    "graphsnn": partial(GraphSNN, "gin"),
    **{f"graphsnn-{form}": partial(GraphSNN, form) for form in ("gcn", "gat", "sage")},
}

NAMES = tuple(_MODELS)

BOUNDS = {
    **dict.fromkeys(["gin", "gcn", "sage", "gat", "transformer", "gmt", "pna", "gated-gcn"], "wl"),
    **{f"{k}-wl-gnn": f"{k}-wl" for k in (2, 3)},
    **{f"delta-{k}-gnn": f"delta-{k}-wl" for k in (2, 3)},
    **{f"delta-{k}-lgnn{plus}": f"delta-{k}-lwl{plus}" for k in (2, 3) for plus in ("", "+")},
    **dict.fromkeys(["2-gnn", "1-2-gnn"], "delta-2-wl"),
    **dict.fromkeys(["3-gnn", "1-2-3-gnn"], "delta-3-wl"),
    **dict.fromkeys(["ppgn", "gsn", "gsn-edge"], "2-fwl"),
    **dict.fromkeys(["id-gnn-fast", "id-gnn-full"], "id-gnn"),
    **{name: name for name in ("m1", "m2", "s3", "s4", "n1", "n2")},
    **{name: "graphsnn" for name in NAMES if name.startswith("graphsnn")},
}
"""The exact method that each model, with its defaults, is at most as strong as."""


def defaults(name: str) -> dict[str, Any]:
    """The options of a model, with their default values."""
    if name not in _MODELS:
        raise ValueError(f"unknown model {name!r}; the models are {', '.join(NAMES)}")
    parameters = list(inspect.signature(_MODELS[name]).parameters.values())[1:]
    return {parameter.name: parameter.default for parameter in parameters}


def create(name: str, data: Dataset | Schema, **options: Any) -> Network:
    """A new model for the features and targets of `data`. `defaults(name)` lists the options."""
    known = defaults(name)
    for option in options:
        if option not in known:
            raise ValueError(f"{name} has no option {option!r}; it has {', '.join(known)}")
    if not isinstance(data, (Dataset, Schema)):
        raise TypeError(f"data must come from gnnops.data.load, but is a {type(data).__name__}")
    model = _MODELS[name](data.schema if isinstance(data, Dataset) else data, **options)
    model.name, model.options = name, known | options
    model.reading = dict(data.reading) if isinstance(data, Dataset) else {}
    return model


__all__ = [
    "BOUNDS",
    "GAT",
    "GCN",
    "GFL",
    "GIN",
    "GMT",
    "GSN",
    "NAMES",
    "PNA",
    "PPGN",
    "SAGE",
    "Autobahn",
    "BallGNN",
    "CountingTupleGNN",
    "DropGNN",
    "GatedGCN",
    "GraphSNN",
    "IDGNNFast",
    "IDGNNFull",
    "MarkedGNN",
    "Network",
    "SetGNN",
    "SubgraphGNN",
    "TopologicalGCN",
    "Transformer",
    "TupleGNN",
    "create",
    "defaults",
]
