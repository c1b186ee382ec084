"""The place of one run in a comparison's folder."""

import dataclasses
import re
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gnnops.models import Network
from gnnops.training.distributed import is_leader
from gnnops.training.experiments.report import Run
from gnnops.training.store import checkpoints, files, models

_FILE = "run.json"
_SHARED = ("task", "data", "splits")  # by all models in a folder


def rules_of(root: Path) -> int:
    """1 if the folder's runs were begun in format 1."""
    begun = (record for path in root.glob(f"*/run-1/{_FILE}") if (record := _begun(path)))
    return next((record["identity"].get("rules", 2) for record in begun), 2)


def folder_of(root: Path, label: str, number: int) -> Path:
    return root / re.sub(r"^\.|[^\w+=.-]", "_", label) / f"run-{number}"


def earlier_settings(root: Path, label: str) -> dict[str, Any] | None:
    """Those of a built-in model in a folder of format 1, which keeps its first defaults."""
    path = folder_of(root, label, 1) / _FILE
    stored = record["identity"] if path.exists() and (record := _begun(path)) else {}
    if stored.get("rules") != 1 or "code" in stored:
        return None
    return {key: one for key, one in stored.items() if isinstance(one, int | float | str)}


def _begun(path: Path) -> dict[str, Any] | None:
    record = files.read(path, "run")
    stored = (path.with_name("checkpoint") / checkpoints.FILE).exists()
    return record if stored or record["result"] is not None else None


@dataclass(frozen=True)
class Slot:
    """Its run.json holds all that decides the run's result and, once it is known, that result."""

    number: int
    runs: int
    split: Any
    seed: int
    folder: Path | None
    identity: dict[str, Any]
    at_default: Collection[str]

    def finished(self) -> Run | None:
        """The stored result, if its model is there too. Raises if another run has the place."""
        found = None
        for path in (
            self.folder.parents[1].glob(f"*/{self.folder.name}/{_FILE}") if self.folder else ()
        ):
            if (record := _begun(path)) and path.parent == self.folder:
                files.require_same(path, record["identity"], self.identity, self.at_default)
                found = record["result"]
            elif record:
                stored, own = (
                    {k: one.get(k) for k in _SHARED} for one in (record["identity"], self.identity)
                )
                files.require_same(path, stored, own, ())
        if found is None or self.folder is None:
            return None
        try:
            if (run := Run(**found)).parameters is not None:
                model = self.folder / models.FILE
                for key in files.TENSORS & (stored := files.read(model, "model")).keys():
                    files.read_tensors(model, stored, key)
        except (OSError, TypeError, ValueError) as error:
            cause = (
                f"{self.folder / _FILE}: it is damaged" if isinstance(error, TypeError) else error
            )
            raise ValueError(f"{cause}; remove {self.folder} to train it anew") from None
        shutil.rmtree(self.folder / "checkpoint", ignore_errors=True)
        return run

    def record(self, run: Run | None, model: Network | None = None) -> None:
        """With no `run`, notes that it has begun."""
        if self.folder is None or not is_leader():
            return
        if model is not None:
            models.save(model, self.folder)
        record = {"identity": self.identity, "runs": self.runs}
        files.write(
            self.folder / _FILE, "run", record | {"result": run and dataclasses.asdict(run)}
        )
        if run is not None:
            shutil.rmtree(self.folder / "checkpoint", ignore_errors=True)
