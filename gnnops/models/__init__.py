"""Full models, by name.

`NAMES` lists those in the register. `BOUNDS` gives the exact method that each, with its defaults,
is at most as strong as.
"""

from functools import partial
from typing import Any

from gnnops.models.autobahn import Autobahn
from gnnops.models.base import Network, Stack
from gnnops.models.baselines.capsules import CapsGNN
from gnnops.models.baselines.relational import DeepLRP
from gnnops.models.baselines.sorting import DGCNN
from gnnops.models.counting import GSN, BallGNN, GraphSNN, SubgraphGNN
from gnnops.models.gin import GIN
from gnnops.models.gsn_plus import GSNPlus
from gnnops.models.id_gnn import IDGNNFast, IDGNNFull
from gnnops.models.marked import DropGNN, MarkedGNN
from gnnops.models.message_passing import GAT, GCN, GMT, PNA, SAGE, GatedGCN, Transformer
from gnnops.models.pairs import PairGNN
from gnnops.models.recipes import (
    USUAL,
    for_graphsnn,
    for_gsn,
    for_gsn_plus,
    for_links,
    for_nodes,
    with_muon,
)
from gnnops.models.records import RECORDS, create, defaults, protect_built_in, register
from gnnops.models.structure import Cost, Structure
from gnnops.models.subsets import SetGNN
from gnnops.models.topology import GFL, TopologicalGCN
from gnnops.models.tuples import PPGN, CountingTupleGNN, TupleGNN
from gnnops.plans.pair_terms import FAMILIES

NAMES: tuple[str, ...]
BOUNDS: dict[str, str]

# With few labels on one graph, these do far better than the defaults for graphs.
_FEW_LABELS = {"node": partial(for_nodes, layers=2, plain=True, node_dropout=0.5)}

register("gin", GIN, "wl")
register("gcn", GCN, "wl", tasks=_FEW_LABELS)
register("sage", SAGE, "wl", tasks=_FEW_LABELS)
register("gat", GAT, "wl", tasks=_FEW_LABELS)
register("transformer", Transformer, "wl", tasks=_FEW_LABELS)
register("gmt", GMT, "wl", fixed={"readout": "sum"})
register("pna", PNA, "wl", tasks=_FEW_LABELS)
register("gated-gcn", GatedGCN, "wl", tasks=_FEW_LABELS)
for _k in (2, 3):
    register(f"{_k}-wl-gnn", TupleGNN, f"{_k}-wl", fixed={"k": _k, "scopes": ["all"]})
    _both = {"k": _k, "scopes": ["local", "nonlocal"]}
    register(f"delta-{_k}-gnn", TupleGNN, f"delta-{_k}-wl", fixed=_both)
    register(f"delta-{_k}-lgnn", TupleGNN, f"delta-{_k}-lwl", fixed={"k": _k, "scopes": ["local"]})
    register(f"delta-{_k}-lgnn+", CountingTupleGNN, f"delta-{_k}-lwl+", fixed={"k": _k})
register("ppgn", PPGN, "2-fwl")
for _name, (_terms, _hops, _root) in FAMILIES.items():
    _fixed = {"terms": _terms, "root": _root}
    register(_name, partial(PairGNN, hops=_hops), _name, fixed=_fixed, tasks={"graph": with_muon})
register("togl", TopologicalGCN)
register("gfl", GFL, fixed={"readout": "sum"})
register("2-gnn", SetGNN, "delta-2-wl", fixed={"orders": [2]})
register("3-gnn", SetGNN, "delta-3-wl", fixed={"orders": [3]})
register("1-2-gnn", SetGNN, "delta-2-wl", fixed={"orders": [1, 2]})
register("1-2-3-gnn", SetGNN, "delta-3-wl", fixed={"orders": [1, 2, 3]})
register("autobahn", Autobahn)
register("m1", MarkedGNN, "m1")
register("m2", partial(MarkedGNN, k=2), "m2")
register("drop-gnn", DropGNN)
register("id-gnn-fast", IDGNNFast, "id-gnn")
# Otherwise it would only learn to see the edge that it is asked about.
register("id-gnn-full", IDGNNFull, "id-gnn", tasks={"link": partial(for_links, disjoint=0.3)})
register("gsn", GSN, "2-fwl", fixed={"level": "node"}, tasks={"graph": for_gsn})
register("gsn-edge", GSN, "2-fwl", fixed={"level": "edge"}, tasks={"graph": for_gsn})
register("gsn+", GSNPlus, tasks={"graph": for_gsn_plus})
register("s3", SubgraphGNN, "s3")
register("s4", partial(SubgraphGNN, k=4), "s4")
register("n1", BallGNN, "n1")
register("n2", partial(BallGNN, k=2), "n2")
_PAPER: dict[str, Any] = {
    "graph": for_graphsnn,
    "node": partial(for_nodes, layers=2, plain=True, joined=False, exponent=1.0, node_dropout=0.5),
}
register("graphsnn", GraphSNN, "graphsnn", fixed={"form": "gin"}, tasks=_PAPER)
for _form in ("gcn", "gat", "sage"):
    register(f"graphsnn-{_form}", GraphSNN, "graphsnn", fixed={"form": _form}, tasks=_PAPER)
_OWN_HEAD = {"readout": "sum", "head_skip": False}
register("dgcnn", DGCNN, "wl", fixed=_OWN_HEAD, tasks={"graph": {"dropout": 0.5}})
register("caps-gnn", CapsGNN, "wl", fixed=_OWN_HEAD, tasks={"graph": {"lr": 0.01}})
register("deep-lrp", DeepLRP)
protect_built_in(USUAL)


def __getattr__(name: str) -> Any:
    if name == "NAMES":
        return tuple(RECORDS)
    if name == "BOUNDS":
        return {name: record.bound for name, record in RECORDS.items() if record.bound}
    raise AttributeError(f"module 'gnnops.models' has no attribute {name!r}")


__all__ = [
    "BOUNDS",
    "DGCNN",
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
    "CapsGNN",
    "Cost",
    "CountingTupleGNN",
    "DeepLRP",
    "DropGNN",
    "GSNPlus",
    "GatedGCN",
    "GraphSNN",
    "IDGNNFast",
    "IDGNNFull",
    "MarkedGNN",
    "Network",
    "PairGNN",
    "SetGNN",
    "Stack",
    "Structure",
    "SubgraphGNN",
    "TopologicalGCN",
    "Transformer",
    "TupleGNN",
    "create",
    "defaults",
    "register",
]
