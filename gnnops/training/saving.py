"""A model as a folder: model.json with its options and vocabularies, and safetensors weights."""

import dataclasses
import math
from collections.abc import Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import torch

from gnnops import models
from gnnops._version import __version__
from gnnops.data import Schema
from gnnops.data.files import PathLike
from gnnops.models import Network
from gnnops.plans.template import Template
from gnnops.training import storage

FILE = "model.json"


def save(model: Network, folder: PathLike) -> None:
    """Saves a model from `models.create`. One that was there stays whole until this one is."""
    record = {"gnnops": __version__, **configuration(model)}
    storage.write(Path(folder) / FILE, "model", record, model.state_dict())


def load(folder: PathLike, device: torch.device | str = "cpu") -> Network:
    """The saved model, in eval mode. No code in the folder is run."""
    path = Path(folder) if Path(folder).name == FILE else Path(folder) / FILE
    if not path.is_file():
        begun = any(any(Path(folder).glob(f"{up}checkpoint")) for up in ("", "*/", "*/*/"))
        cause = "give the training command again to finish it" if begun else f"it has no {FILE}"
        raise FileNotFoundError(f"{folder}: no model is saved there; {cause}")
    record = storage.read(path, "model")
    try:
        weights = storage.read_tensors(path, record)
        schema, options, reading = (
            {key: _decode(value) for key, value in record[part].items()}
            for part in ("schema", "options", "reading")
        )
        with torch.random.fork_rng([]):
            model = models.create(record["model"], Schema(**schema), **options)
        model.to(weights["node_encoder.weight"].dtype).load_state_dict(weights)
        model.task, model.metric, model.reading = record["task"], record["metric"], reading
    except (AttributeError, KeyError, TypeError, RuntimeError) as error:
        cause = " ".join(repr(error).split())[:200]
        raise ValueError(f"{path}: it does not describe its weights: {cause}") from None
    return model.to(device).eval()


def load_all(folder: PathLike, device: torch.device | str = "cpu") -> list[Network]:
    """The model in `folder`, or the runs of the one model that `compare` left below it."""
    root = Path(folder)
    found = sorted(root.glob(f"run-*/{FILE}")) or sorted(root.glob(f"*/run-*/{FILE}"))
    kinds = sorted({str(path.parents[1]) for path in found})
    if (root / FILE).exists() or not found:
        return [load(root, device)]
    if len(kinds) > 1:
        raise ValueError(f"{folder}: it holds several models; name one of {', '.join(kinds)}")
    return [load(path, device) for path in found]


def configuration(model: Network) -> dict[str, Any]:
    """All but the weights, as JSON's types."""
    if model.name is None:
        raise ValueError("only a model from gnnops.models.create can be saved; use its state_dict")
    schema = {field.name: getattr(model.schema, field.name) for field in dataclasses.fields(Schema)}
    parts = {"options": model.options, "reading": model.reading, "schema": schema}
    encoded = {name: encode_all(part) for name, part in parts.items()}
    return {"model": model.name, "task": model.task, "metric": model.metric, **encoded}


def encode_all(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _encode(value) for key, value in values.items()}


def _encode(value: Any) -> Any:
    """A sequence is a list. An object with one key stands for what JSON lacks."""
    if value is None or isinstance(value, (str, bool)):
        return value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        return float(value) if math.isfinite(value) else {"float": str(value)}
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if isinstance(value, (tuple, list)):
        return list(map(_encode, value))
    if isinstance(value, Template) or hasattr(value, "is_multigraph"):
        shape = Template.of(value)
        edges = [(u, *end) for u, near in enumerate(shape.neighbours) for end in near.items()]
        return {"graph": _encode([shape.labels, edges])}
    raise ValueError(f"{value!r} cannot be saved; labels must be texts, numbers or tuples of them")


def _decode(value: Any) -> Any:
    match value:
        case list():
            return tuple(map(_decode, value))
        case {"float": text}:
            return float(text)
        case {"range": bounds}:
            return range(*bounds)
        case {"graph": [nodes, edges]}:
            import networkx as nx

            graph = nx.Graph()
            graph.add_nodes_from((i, {"label": label}) for i, label in enumerate(_decode(nodes)))
            graph.add_weighted_edges_from(_decode(edges), "label")
            return graph
    return value
