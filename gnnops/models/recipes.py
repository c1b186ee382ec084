"""Training defaults that follow the data's size and metric. All were chosen on validation."""

from typing import Any

from gnnops.data import Dataset
from gnnops.models.parts.encoders import MANY_ATTRIBUTES
from gnnops.structure.encodings import affordable

_PASSES = 1_800_000  # the graphs that a run on a large set goes through
_BLENDED = 10_000, 100_000  # the most graphs with which a blend pays; and with classes to rank
_SHALLOW: dict[str, Any] = {"layers": 2, "cycles": 0, "walks": 0}


def with_muon(data: Dataset, metric: str, most_epochs: int = 100) -> dict[str, Any]:
    """Larger batches and fewer epochs for more graphs."""
    graphs = max(len(data), 1)
    found: dict[str, Any] = {"optimizer": "muon"}
    found["epochs"] = min(max(_PASSES // graphs, 5), most_epochs)
    found["batch_size"] = 32 if graphs < 1000 else 64 if graphs < 8000 else 128
    found |= {"head_skip": True} if data.schema.target_kind == "regression" else {}
    return found | {"loss": "squared"} if metric == "rmse" else found


def for_graphs(data: Dataset, metric: str) -> dict[str, Any]:
    """Muon gains much in regression. On classes it ties with AdamW, whose step costs less."""
    found = with_muon(data, metric)
    return found if data.schema.target_kind == "regression" else {"epochs": found["epochs"]}


def for_gsn_plus(data: Dataset, metric: str) -> dict[str, Any]:
    blend = len(data) <= _BLENDED[bool(data.schema.classes)]
    return with_muon(data, metric, 100 if blend else 130) | {"blend": blend}


def for_gsn(data: Dataset, metric: str) -> dict[str, Any]:
    """In regression, the paper's cycles of up to 8 nodes, if the budget allows them."""
    found = for_graphs(data, metric)
    if data.schema.target_kind == "regression":
        found["residual"] = True
        if affordable(data.sample().whole.graph, 8, 0)[0] == 8:
            found["templates"] = ",".join(f"cycle{length}" for length in range(3, 9))
    return found


def for_graphsnn(data: Dataset, metric: str) -> dict[str, Any]:
    """For classes, the paper's depth, dropout and decay. Its rate of 0.009 did far worse here."""
    if not data.schema.classes:
        return for_graphs(data, metric)
    return {"layers": 2, "dropout": 0.5, "weight_decay": 0.009, "lr": 0.002, "head_skip": True}


def for_nodes(data: Dataset, metric: str, **always: Any) -> dict[str, Any]:
    """Where the nodes' features are a bag of words, few layers and much regularisation."""
    if not _are_words(data):
        return always
    found = _SHALLOW | {"node_dropout": 0.5, "dropout": 0.5, "feature_dropout": 0.8}
    found["walk_scale"] = 0.03  # or the large counts of ID-GNN would drown the words
    decay = 0.0005 if data.reading.get("normalize") else 0.005  # as the weights must be larger
    return found | {"weight_decay": decay, "self_training": 1.0} | always


def for_links(data: Dataset, metric: str, **always: Any) -> dict[str, Any]:
    return (_SHALLOW | {"node_dropout": 0.5} if _are_words(data) else {}) | always


def _are_words(data: Dataset) -> bool:
    """Whether there are many features, mostly 0, by which few labels are learned by heart."""
    x = data.field("node_attr")
    return x is not None and x.size(1) >= MANY_ATTRIBUTES and 4 * int(x.count_nonzero()) < x.numel()


USUAL = {"graph": for_graphs, "node": for_nodes, "link": for_links}
"""Those of every built-in network that names no others."""
