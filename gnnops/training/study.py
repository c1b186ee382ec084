"""The runs of one model in a comparison."""

import dataclasses
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from gnnops import models
from gnnops.nn import layer_correlation
from gnnops.training import classical, saving, storage
from gnnops.training.checkpoint import Epoch
from gnnops.training.distributed import from_leader
from gnnops.training.entries import LOOP, Entry
from gnnops.training.fit import check_consistency, embed_layers, fit
from gnnops.training.links import fit_links
from gnnops.training.loop import Loop
from gnnops.training.memory import Peak
from gnnops.training.nodes import fit_nodes
from gnnops.training.protocol import Protocol
from gnnops.training.randomness import seeded
from gnnops.training.report import Run
from gnnops.training.slots import Slot

_CORRELATED = 512  # the test graphs behind the layers' correlation, which is quadratic in them


@dataclass(frozen=True)
class Study:
    protocol: Protocol
    seeds: Sequence[int]
    metric: str
    device: torch.device
    root: Path | None
    progress: Callable[[str], None]
    correlated: bool  # whether to find the correlation between layers

    def check(self, entry: Entry) -> None:
        """Raises now what would otherwise be found after other models have trained for hours."""
        slots = [slot for repeat in self._repeats(entry) for slot in repeat]
        if not entry.is_network:
            classical.checked_task(entry.name, self.protocol.data, self.metric)
        else:
            model = self._create(entry, slots[0])
            Loop(**entry.among(LOOP))
            if consistency := entry.among(["consistency", "references", "first_to_last"]):
                check_consistency(model, **consistency)
            if self.root is not None:
                storage.require_safetensors()
                saving.configuration(model)
        from_leader(lambda: [slot.finished() for slot in slots])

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

    def _repeats(self, entry: Entry) -> Iterator[list[Slot]]:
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
                    identity |= {
                        "data": self.protocol.digest,
                        "splits": storage.fingerprint(split[-3:]),
                    }
                slots.append(Slot(title, split, own, folder, identity))
            yield slots

    def _create(self, entry: Entry, slot: Slot) -> models.Network:
        data = slot.split.messages if self.protocol.task == "link" else self.protocol.data
        with seeded(slot.seed):
            return models.create(entry.name, data, **entry.options)

    def _train(self, entry: Entry, slot: Slot) -> Run:
        data, task = self.protocol.data, self.protocol.task
        slot.record(None)

        def show(epoch: Epoch) -> None:
            self.progress(
                f"{slot.title}: epoch {epoch.number}/{entry.settings['epochs']}, "
                f"loss {epoch.loss:#.4g}, validation {self.metric} {epoch.validation:#.4g}"
            )

        settings = {key: value for key, value in entry.settings.items() if key != "disjoint"}
        settings |= {
            "seed": slot.seed,
            "metric": self.metric,
            "checkpoint": slot.checkpoint,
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
        slot.record(run, model)
        return run

    def _classify(self, entry: Entry, slots: list[Slot]) -> list[Run]:
        """The folds share their Gram matrices, so they run together and share the time equally."""
        start, splits = time.perf_counter(), [slot.split for slot in slots]
        with Peak(torch.device("cpu")) as peak:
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
