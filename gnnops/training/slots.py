"""The place of one run in a comparison's folder."""

import dataclasses
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gnnops.models import Network
from gnnops.training import saving, storage
from gnnops.training.distributed import is_leader
from gnnops.training.report import Run

_FILE = "run.json"
_SHARED = ("task", "data", "splits")  # by all models in a folder


@dataclass(frozen=True)
class Slot:
    """Its run.json holds all that decides the run's result and, once it is known, that result."""

    title: str
    split: Any
    seed: int
    folder: Path | None
    identity: dict[str, Any]

    @property
    def checkpoint(self) -> Path | None:
        return self.folder and self.folder / "checkpoint"

    def finished(self) -> Run | None:
        """The stored result, if its model is there too. Raises if another run has the place."""
        if self.folder is None:
            return None
        for path in self.folder.parents[1].glob(f"*/{self.folder.name}/{_FILE}"):
            record = storage.read(path, "run")
            if record["result"] is not None or path.with_name("checkpoint").exists():
                keys = None if path.parent == self.folder else _SHARED
                storage.require_same(path, record, self.identity, keys)
        path = self.folder / _FILE
        if not path.exists() or (result := storage.read(path, "run")["result"]) is None:
            return None
        if result["parameters"] is not None:
            try:
                model = self.folder / saving.FILE
                storage.read_tensors(model, storage.read(model, "model"))
            except (OSError, ValueError) as error:
                raise ValueError(f"{error}; remove {self.folder} to train it anew") from None
        return Run(**result)

    def record(self, run: Run | None, model: Network | None = None) -> None:
        """With no `run`, notes that it has begun."""
        if self.folder is None or not is_leader():
            return
        if model is not None:
            saving.save(model, self.folder)
        result = run and dataclasses.asdict(run)
        storage.write(self.folder / _FILE, "run", {"identity": self.identity, "result": result})
        if model is not None:
            shutil.rmtree(str(self.checkpoint))
