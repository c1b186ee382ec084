"""The state of a run after an epoch, on disk, so that a killed run can go on."""

import dataclasses
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from gnnops.data import Dataset
from gnnops.data.files import PathLike
from gnnops.data.values import decode, encode
from gnnops.training.distributed import from_leader, is_leader
from gnnops.training.optimizers import Descent
from gnnops.training.store import files
from gnnops.training.store.digests import fingerprint

FILE = "checkpoint.json"


@dataclass(frozen=True)
class Epoch:
    number: int
    loss: float
    validation: float
    validation_loss: float


@dataclass
class State:
    """Random numbers need no state here, since each epoch seeds its own."""

    model: nn.Module
    descent: Descent
    best: dict[str, Tensor] = field(default_factory=dict)
    history: list[Epoch] = field(default_factory=list)
    calibrates: bool = True  # a run begun in format 1 goes on with its running statistics

    def write(self, folder: Path, identity: Mapping[str, Any], seconds: float) -> None:
        """`identity` holds all that decides the result."""
        if not is_leader():
            return
        moments, others = self.descent.state_dicts()
        parts = {"model": self.model.state_dict(), "best": self.best, "optimizer": moments}
        tensors = {f"{part}/{k}": value for part, own in parts.items() for k, value in own.items()}
        record = {
            "identity": identity,
            "seconds": seconds,
            "calibrates": self.calibrates,
            "scaler": self.descent.scaler.state_dict(),
            "history": [dataclasses.astuple(epoch) for epoch in self.history],
            "state": encode(others, tensors),
        }
        files.write(folder / FILE, "checkpoint", record, weights=tensors)

    def restore(self, folder: Path, identity: Mapping[str, Any], free: Collection[str]) -> float:
        """Takes the stored epoch, if there is one, and returns the seconds spent on it."""
        path = folder / FILE

        def read() -> Any:
            return (record := files.read(path, "checkpoint")), files.read_tensors(path, record)

        try:
            stored = from_leader(lambda: path.exists() and read())
        except (OSError, ValueError) as error:
            raise ValueError(f"{error}; remove {folder} to start anew") from None
        if not stored:
            return 0.0
        record, tensors = stored
        files.require_same(path, record["identity"], identity, free)
        model, self.best, moments = (
            {name[len(part) :]: one for name, one in tensors.items() if name.startswith(part)}
            for part in ("model/", "best/", "optimizer/")
        )
        self.model.load_state_dict(model)
        self.descent.load_state_dicts(moments, decode(record.get("state", []), tensors))
        self.descent.scaler.load_state_dict(record["scaler"])
        self.history = [Epoch(*row) for row in record["history"]]
        self.calibrates = record.get("calibrates", False)
        return record["seconds"]


def predates_recipes(folder: PathLike) -> bool:
    """Whether the run there was begun in format 1. `State.restore` reports a damaged one."""
    with suppress(OSError, ValueError):
        return not files.read(Path(folder) / FILE, "checkpoint").get("calibrates")
    return False


def data_digest(data: Dataset) -> str:
    """It is stored with a run, so it reads nothing of how a data set is laid out."""
    if data.mapped:
        return fingerprint(list(map(data_digest, data.pieces())))
    fields = map(data.field, ("node_attr", "node_label", "edge_attr", "edge_label", "y", "node_y"))
    graphs = data.sizes(), data.whole.edge_index, data.schema.coding, data.schema.classes
    return fingerprint(*graphs, *fields, *data.schema.offsets.get("y", ()))


def identify(data: Dataset, split: Any) -> dict[str, Any]:
    return {"data": data_digest(data), "splits": fingerprint(split)}
