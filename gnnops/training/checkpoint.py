"""The state of a run after an epoch, on disk, so that a killed run can go on."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gnnops.data import Dataset
from gnnops.data.files import PathLike
from gnnops.training import storage
from gnnops.training.adam import Adam
from gnnops.training.distributed import from_leader, is_leader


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
    optimizer: Adam
    scaler: torch.amp.GradScaler
    best: dict[str, Tensor] = field(default_factory=dict)
    history: list[Epoch] = field(default_factory=list)


class Checkpoint:
    """`identity` holds all that decides the result; a run with another one is refused."""

    def __init__(self, folder: PathLike, identity: Mapping[str, Any]) -> None:
        storage.require_safetensors()
        self.path, self.identity = Path(folder) / "checkpoint.json", identity

    def write(self, state: State, seconds: float) -> None:
        if not is_leader():
            return
        parts = {"model": state.model.state_dict(), "best": state.best}
        parts |= {"optimizer": state.optimizer.state_dict()}
        record = {
            "identity": self.identity,
            "seconds": seconds,
            "scaler": state.scaler.state_dict(),
            "history": [dataclasses.astuple(epoch) for epoch in state.history],
        }
        tensors = {f"{part}/{k}": value for part, own in parts.items() for k, value in own.items()}
        storage.write(self.path, "checkpoint", record, tensors)

    def restore(self, state: State) -> float:
        """Fills in `state`, if an epoch is stored, and returns the seconds spent on it."""
        stored = from_leader(self._read)
        if stored is None:
            return 0.0
        record, tensors = stored
        parts: dict[str, dict[str, Tensor]] = {}
        for name, value in tensors.items():
            part, key = name.split("/", 1)
            parts.setdefault(part, {})[key] = value
        state.model.load_state_dict(parts["model"])
        state.optimizer.load_state_dict(parts["optimizer"])
        state.best, state.history = parts["best"], [Epoch(*row) for row in record["history"]]
        state.scaler.load_state_dict(record["scaler"])
        return record["seconds"]

    def _read(self) -> tuple[dict[str, Any], dict[str, Tensor]] | None:
        if not self.path.exists():
            return None
        try:
            record = storage.read(self.path, "checkpoint")
            tensors = storage.read_tensors(self.path, record)
        except (OSError, ValueError) as error:
            raise ValueError(f"{error}; remove {self.path.parent} to start anew") from None
        storage.require_same(self.path, record, self.identity)
        return record, tensors


def data_digest(data: Dataset) -> str:
    """It is stored with a run, so it reads nothing of how a data set is laid out."""
    fields = map(data.field, ("node_attr", "node_label", "edge_attr", "edge_label", "y", "node_y"))
    graphs = data.sizes(), data.whole.edge_index, data.schema.coding, data.schema.classes
    return storage.fingerprint(*graphs, *fields)


def identify(data: Dataset, split: Any) -> dict[str, Any]:
    return {"data": data_digest(data), "splits": storage.fingerprint(split)}
