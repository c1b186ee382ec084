"""A model as a folder: model.json with its options and vocabularies, and safetensors weights."""

from pathlib import Path
from typing import Any

import torch

from gnnops._version import __version__
from gnnops.data import Schema
from gnnops.data.files import PathLike
from gnnops.data.values import decode, encode
from gnnops.models import Network
from gnnops.models.classical.candidates import MODELS
from gnnops.models.parts.coverage import Coverage
from gnnops.models.parts.fingerprints import Fingerprints
from gnnops.models.records import Build, path_of, record_of, stored_record
from gnnops.training.store import files

FILE = "model.json"
Device = torch.device | str


def save(model: Network, folder: PathLike) -> None:
    """Saves any `Network`. One that was there stays whole until this one is."""
    record, tensors = configuration(model), {"weights": model.state_dict()}
    if model.coverage is not None:
        record["least_similarity"] = model.coverage.least
        tensors["coverage"] = model.coverage.training.state_dict()
    files.write(Path(folder) / FILE, "model", record, **tensors)


def load(folder: PathLike, device: Device = "cpu", model: str | Build | None = None) -> Network:
    """The saved model, in eval mode. Nothing in the folder is run, or causes an import.

    A model of your own needs its class to be defined or registered. Or else give it as `model`:
    the class, the function that made it, or "package.module:Class".
    """
    path = Path(folder) if Path(folder).name == FILE else Path(folder) / FILE
    if not path.is_file():
        begun = any(any(Path(folder).glob(f"{up}checkpoint")) for up in ("", "*/", "*/*/"))
        cause = "give the training command again to finish it" if begun else f"it has no {FILE}"
        raise FileNotFoundError(f"{folder}: no model is saved there; {cause}")
    stored = files.read(path, "model")
    if (
        record := stored_record(str(stored["model"])) if model is None else record_of(model)
    ) is None:
        raise ValueError(
            f"{path}: unknown model {stored['model']!r}; if it is your own, import its code first, "
            "or name it with model= (--model package.module:Class)"
        )
    try:
        weights = files.read_tensors(path, stored)
        schema, options = (
            {key: decode(value, {}) for key, value in stored[part].items()}
            for part in ("schema", "options")
        )
        with torch.random.fork_rng([]):
            found = record.create(Schema(**schema), **options)
        found.to(weights["node_encoder.weight"].dtype).load_state_dict(weights)
        if "coverage" in stored:
            found.coverage = Coverage(Fingerprints(found.schema), stored["least_similarity"] + 0.0)
            found.coverage.training.load_state_dict(files.read_tensors(path, stored, "coverage"))
    except (AttributeError, KeyError, TypeError, RuntimeError) as error:
        cause = " ".join(repr(error).split())[:200]
        raise ValueError(f"{path}: it does not describe its weights: {cause}") from None
    found.task, found.metric, found.positive = map(stored.get, ("task", "metric", "positive"))  # type: ignore[assignment]
    return found.to(device).eval()


def load_all(
    folder: PathLike, device: Device = "cpu", model: str | Build | None = None
) -> list[Network]:
    """The model in `folder`, or the runs of the one model that `compare` left below it.

    Beside kernels or a forest, that is the one network.
    """
    root = Path(folder)
    found = sorted(root.glob(f"run-*/{FILE}")) or sorted(root.glob(f"*/run-*/{FILE}"))
    kinds = sorted({str(path.parents[1]) for path in found})
    if (root / FILE).exists() or not found:
        return [load(root, device, model)]
    networks = [kind for kind in kinds if Path(kind).name not in MODELS]
    if len(networks) == 1 < len(kinds):
        runs = load_all(networks[0], device, model)
        runs[0].notes = [*runs[0].notes, f"this is {networks[0]}; for another, name its folder"]
        return runs
    if len(kinds) > 1:
        raise ValueError(f"{folder}: it holds several models; name one of {', '.join(kinds)}")
    runs, begun = [load(path, device, model) for path in found], Path(kinds[0]).glob("run-*")
    planned = (path.with_name("run.json") for path in found if path.with_name("run.json").exists())
    count = max((files.read(path, "run").get("runs", 0) for path in planned), default=0)
    names = {path.name for path in begun} | {f"run-{number + 1}" for number in range(count)}
    if lacking := sorted(names - {path.parent.name for path in found}):
        advice = "give the training command again to finish"
        note = f"{kinds[0]}: {', '.join(lacking)} unfinished, and left out; {advice}"
        runs[0].notes = [*runs[0].notes, note]
    return runs


def configuration(model: Network) -> dict[str, Any]:
    """All but the weights, as JSON's types. A default that JSON cannot hold is left out."""
    held = (key for key, value in model.options.items() if isinstance(value, (str, int, float)))
    kept = {*model.chosen, *held, *(key for key, one in model.options.items() if one is None)}
    return {
        "gnnops": __version__,
        "model": model.name or path_of(type(model)),
        "task": model.task,
        "metric": model.metric,
        "positive": model.positive,
        "options": {key: encode(value) for key, value in model.options.items() if key in kept},
        "schema": {key: encode(value) for key, value in vars(model.schema).items()},
    }
