"""Training defaults that follow the data."""

from typing import Any

from gnnops.data import Dataset


def fast(data: Dataset, metric: str) -> dict[str, Any]:
    """Muon, with larger batches for more graphs."""
    graphs = len(data)
    found: dict[str, Any] = {"optimizer": "muon", "epochs": 100}
    found["batch_size"] = 32 if graphs < 1000 else 64 if graphs < 8000 else 128
    return found | {"loss": "squared"} if metric == "rmse" else found


def for_nodes(data: Dataset, metric: str) -> dict[str, Any]:
    """Where nodes have many features, as words, a network would learn its few labels by heart."""
    if data.schema.node_attributes < 100:
        return {}
    model = {"layers": 2, "cycles": 0, "walks": 0, "node_dropout": 0.5}
    return model | {"feature_dropout": 0.5, "weight_decay": 0.005}
