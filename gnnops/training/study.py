"""The runs of one model in a comparison, and the folder that keeps each."""

import dataclasses
import re
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from gnnops import models
from gnnops.nn import layer_correlation
from gnnops.training import classical, saving, storage
from gnnops.training.checkpoint import Epoch
from gnnops.training.distributed import from_leader, is_leader
from gnnops.training.entries import Entry
from gnnops.training.fit import embed_layers, fit, identify
from gnnops.training.links import fit_links
from gnnops.training.loop import seeded
from gnnops.training.memory import Peak
from gnnops.training.nodes import fit_nodes
from gnnops.training.protocol import Protocol
from gnnops.training.report import Run

_HOST = torch.device("cpu")
_CORRELATED = 512  # the test graphs behind the layers' correlation, which is quadratic in them


@dataclass(frozen=True)
class _Slot:
    """A run to be made. Once it is, run.json holds its result and all that decided it."""

    title: str
    split: Any
    seed: int
    folder: Path | None
    identity: dict[str, Any]

    def finished(self) -> Run | None:
        if self.folder is None:
            return None
        record = storage.read_unchanged(self.folder / "run.json", "run", self.identity)
        return None if record is None else Run(**record["result"])

    def record(self, run: Run) -> None:
        if self.folder is not None:
            result = dataclasses.asdict(run)
            storage.write(
                self.folder / "run.json", "run", {"identity": self.identity, "result": result}
            )


@dataclass(frozen=True)
class Study:
    protocol: Protocol
    seeds: Sequence[int]
    metric: str
    device: torch.device
    root: Path | None
    reading: Mapping[str, Any]
    progress: Callable[[str], None]
    correlated: bool  # whether to find the correlation between layers

    def check(self, entry: Entry) -> None:
        """Raises now what would otherwise be found after other models have trained for hours."""
        for slots in self._repeats(entry):
            from_leader(lambda: [slot.finished() for slot in slots])  # noqa: B023
        if not entry.is_network:
            classical.checked_task(entry.name, self.protocol.data, self.metric)
            return
        model = self._create(entry, slots[0])
        if self.root is not None:
            storage.require_safetensors()
            saving.configuration(model)

    def runs(self, entry: Entry) -> Iterator[Run]:
        if not entry.is_network:
            import_module("gnnops.graph_kernels")  # which must not count as its time and memory
        if entry.settings.get("compile"):
            torch.compiler.reset()  # models share one `forward`, which may compile only so often
        for slots in self._repeats(entry):
            if entry.is_network:
                for slot in slots:
                    yield from_leader(slot.finished) or self._train(entry, slot)
            else:
                stored = [run for slot in slots if (run := slot.finished())]
                yield from stored if len(stored) == len(slots) else self._classify(entry, slots)

    def _repeats(self, entry: Entry) -> Iterator[list[_Slot]]:
        """For each seed, a slot for each split."""
        shared = {"model": entry.name, "task": self.protocol.task, "metric": self.metric}
        shared |= saving.encode_all(entry.options | entry.settings)
        shared.pop("compile", None)
        name = re.sub(r"[^\w+=.-]", "_", entry.label)
        for repeat, seed in enumerate(self.seeds):
            splits, slots = self.protocol.splits(seed, entry), []
            for number, split in enumerate(splits, repeat * len(splits) + 1):
                title = f"{entry.label}, run {number} of {len(splits) * len(self.seeds)}"
                folder, own = None, self.seeds[0] + number - 1
                identity = shared | {"seed": own}
                if self.root is not None:
                    folder = self.root / name / f"run-{number}"
                    identity |= identify(self.protocol.data, split[-3:])
                slots.append(_Slot(title, split, own, folder, identity))
            yield slots

    def _create(self, entry: Entry, slot: _Slot) -> models.Network:
        data = slot.split.messages if self.protocol.task == "link" else self.protocol.data
        with seeded(slot.seed, _HOST):
            model = models.create(entry.name, data, **entry.options)
        model.reading = dict(self.reading)
        return model

    def _train(self, entry: Entry, slot: _Slot) -> Run:
        data, task = self.protocol.data, self.protocol.task
        checkpoint = slot.folder and slot.folder / "checkpoint"

        def show(epoch: Epoch) -> None:
            self.progress(
                f"{slot.title}: epoch {epoch.number}/{entry.settings['epochs']}, "
                f"loss {epoch.loss:.4f}, validation {self.metric} {epoch.validation:.4f}"
            )

        settings = {key: value for key, value in entry.settings.items() if key != "disjoint"}
        settings |= {
            "seed": slot.seed,
            "metric": self.metric,
            "checkpoint": checkpoint,
            "on_epoch": show,
        }
        with Peak(self.device) as peak:
            model = self._create(entry, slot).to(self.device)
            if task == "link":
                result = fit_links(model, slot.split, **settings)
            else:
                result = (fit if task == "graph" else fit_nodes)(
                    model, data, slot.split, **settings
                )
        details: dict[str, Any] = {"seed": slot.seed, "best_epoch": result.best_epoch}
        if task == "graph" and len(model.stack()) > 1 and self.correlated:
            with seeded(slot.seed, self.device):
                layers = embed_layers(model, data[slot.split.test[:_CORRELATED]])
            details["correlation"] = layer_correlation(layers)
        details["history"] = list(map(dataclasses.asdict, result.history))
        parameters = sum(parameter.numel() for parameter in model.parameters())
        run = Run(
            result.validation,
            result.test,
            result.scores,
            result.seconds,
            peak.bytes,
            parameters,
            details,
        )
        if slot.folder and checkpoint and is_leader():
            saving.save(model, slot.folder)
            slot.record(run)
            shutil.rmtree(checkpoint)
        return run

    def _classify(self, entry: Entry, slots: list[_Slot]) -> list[Run]:
        """The folds share their Gram matrices, so they run together and share the time equally."""
        start, splits = time.perf_counter(), [slot.split for slot in slots]
        with Peak(_HOST) as peak:
            folds = classical.cross_validate(
                entry.name,
                self.protocol.data,
                splits,
                self.metric,
                lambda settings: self.progress(f"{entry.label}: tried {settings}"),
            )
        seconds, runs = (time.perf_counter() - start) / len(slots), []
        for slot, (settings, validation, scores) in zip(slots, folds, strict=True):
            runs.append(
                Run(validation, scores[self.metric], scores, seconds, peak.bytes, None, settings)
            )
            slot.record(runs[-1])
        return runs
