"""The runs of one model in a comparison."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gnnops._progress import is_watched, progress
from gnnops.data import Dataset
from gnnops.models import Network
from gnnops.models.classical.candidates import LABELS_ONLY
from gnnops.models.parts.coverage import Coverage
from gnnops.nn import layer_correlation
from gnnops.training.distributed import is_leader
from gnnops.training.experiments import classical, evidence
from gnnops.training.experiments.entries import LOOP, Entry
from gnnops.training.experiments.protocol import Protocol
from gnnops.training.experiments.report import Run
from gnnops.training.experiments.slots import Slot, folder_of
from gnnops.training.graphs import check_consistency, embed_layers, fit
from gnnops.training.links import fit_links
from gnnops.training.loop import Loop
from gnnops.training.memory import Peak
from gnnops.training.nodes import fit_nodes
from gnnops.training.randomness import seeded
from gnnops.training.store import files, models
from gnnops.training.store.checkpoints import Epoch
from gnnops.training.store.digests import described, fingerprint
from gnnops.training.transfer import inherit, schema_for

_CORRELATED = 512  # the test graphs behind the layers' correlation, which is quadratic in them


@dataclasses.dataclass
class Study:
    entry: Entry
    protocol: Protocol
    device: torch.device
    root: Path | None
    progress: Callable[[str], None] | bool
    correlated: bool  # whether to find the correlation between layers
    initial: Sequence[Network] = ()  # the trained models that the runs start from, in turn
    _structure: Dataset | None = None  # the data with the structure that the runs share
    _unbilled: float = 0.0  # the seconds spent on that, until a run counts them as its own

    def check(self) -> list[str]:
        """Raises now what would otherwise be found after other models have trained for hours.

        Returns its notes.
        """
        entry, data, notes = self.entry, self.protocol.data, []
        slots = [slot for repeat in self._repeats for slot in repeat]
        if entry.record is None:
            classical.checked_task(entry.name, data, self.protocol.task)
            if entry.name in LABELS_ONLY and data.schema.node_attributes:
                notes.append(f"{entry.label} reads labels, and no numbers of nodes or graphs")
            if self.root is not None:
                files.require_safetensors()
        else:
            model = self._create(slots[0])
            Loop(**entry.among(LOOP))
            notes += [f"{entry.label}: {one}" for one in model.shortened]
            if any(hasattr(one, "param_groups") for one in entry.settings.values()):
                raise ValueError("each run needs a new optimizer, so give its class or a function")
            if consistency := entry.among(["consistency", "references", "first_to_last"]):
                check_consistency(model, data, **consistency)
            if self.root is not None:
                files.require_safetensors()
                models.configuration(model)
            unread = any(model.schema.features("edge")[:2]) and not model.reads("edge")
            if (
                unread
                and entry.record.is_built_in
                and entry.options.get("edge_features") is not False
            ):
                notes.append(f"{entry.label} does not read the edges' features")
        return notes

    def batches_of_slots(self) -> list[list[Slot]]:
        """The runs that are made together: each of a network's alone, and else a seed's folds."""
        if self.entry.record is None:
            return self._repeats
        return [[slot] for slots in self._repeats for slot in slots]

    def run(self, slots: list[Slot]) -> list[Run]:
        return self._classify(slots) if self.entry.record is None else list(map(self._train, slots))

    def for_worker(self, slots: list[Slot]) -> "Study":
        """A copy to be run in another process, after what all of them would repeat is done here."""
        if self.entry.record is None:
            import_module("gnnops.graph_kernels")
        elif self._structure is None:
            self._with_structure(self._create(slots[0]))
        own, self._unbilled = dataclasses.replace(self, progress=False), 0.0
        return own

    def release(self) -> None:
        self._structure = None

    @cached_property
    def _repeats(self) -> list[list[Slot]]:
        """For each seed, a slot for each split."""
        entry, protocol, found = self.entry, self.protocol, list[list[Slot]]()
        shared: dict[str, Any] = {
            "model": entry.name,
            "task": protocol.level,
            "metric": protocol.task.metric,
        }
        shared |= {key: described(one) for key, one in (entry.options | entry.settings).items()}
        shared |= {"compile": None, "rules": protocol.rules}
        if protocol.task.metric == "ap" and protocol.task.positive == 0:
            shared["positive"] = "the first class"
        if entry.record is not None and not entry.record.is_built_in:
            shared["code"] = described(entry.record.build)
        if self.initial:
            shared["init"] = fingerprint([list(one.parameters()) for one in self.initial])
        for seed in protocol.seeds:
            splits, slots = protocol.splits(seed, entry.settings.get("disjoint", 0.0)), []
            for number, split in enumerate(splits, len(found) * len(splits) + 1):
                folder, identity = None, shared | {"seed": (own := protocol.seeds[0] + number - 1)}
                if self.root is not None:
                    folder = folder_of(self.root, entry.label, number)
                    identity |= {"data": protocol.digest, "splits": fingerprint(split[-3:])}
                count = len(splits) * len(protocol.seeds)
                slots.append(Slot(number, count, split, own, folder, identity, entry.at_default))
            found.append(slots)
        return found

    def _graphs(self, slot: Slot) -> Dataset:
        return slot.split.messages if self.protocol.level == "link" else self.protocol.data

    def _create(self, slot: Slot) -> Network:
        assert self.entry.record is not None
        graphs = self._graphs(slot)
        trained = self.initial[(slot.number - 1) % len(self.initial)] if self.initial else None
        with seeded(slot.seed):
            schema = graphs.schema if trained is None else schema_for(trained, graphs)
            model = self.entry.record.create(schema, **self.entry.options)
            model.afford(graphs.sample().whole)
            if trained is not None:
                inherit(
                    model,
                    trained,
                    graphs,
                    slot.split.train if self.protocol.level == "graph" else None,
                )
        return model

    def _with_structure(self, model: Network) -> Dataset:
        data, start = self._structure or self.protocol.data, time.perf_counter()
        if self.protocol.level != "link" and any(part.level for part in model.all_structure):
            data = model.prepare(data)
        self._structure, self._unbilled = data, self._unbilled + time.perf_counter() - start
        return data

    def _train(self, slot: Slot) -> Run:
        entry, protocol = self.entry, self.protocol
        title, metric = f"{entry.label}, run {slot.number} of {slot.runs}", protocol.task.metric
        slot.record(None)

        def show(epoch: Epoch) -> None:
            if callable(self.progress):
                self.progress(
                    f"{title}: epoch {epoch.number}/{entry.settings['epochs']}, "
                    f"loss {epoch.loss:#.4g}, validation {metric} {epoch.validation:#.4g}"
                )

        settings = {key: value for key, value in entry.settings.items() if key != "disjoint"}
        settings |= {"seed": slot.seed, "metric": metric, "positive": protocol.positive}
        settings |= {"checkpoint": slot.folder and slot.folder / "checkpoint", "on_epoch": show}
        tested: list[Tensor] = []
        settings["on_test"] = lambda *both: tested.extend(both)
        settings["progress"] = self.progress is True and title
        with Peak(self.device) as peak:
            data = self._with_structure(model := self._create(slot).to(self.device))
            spent, self._unbilled = self._unbilled, 0.0
            if protocol.level == "link":
                result = fit_links(model, slot.split, **settings)
            else:
                train = fit if protocol.level == "graph" else fit_nodes
                result = train(model, data, slot.split, **settings)
        details: dict[str, Any] = {"seed": slot.seed, "best_epoch": result.best_epoch}
        if protocol.level == "graph" and self.correlated:
            with seeded(slot.seed, self.device):
                layers = embed_layers(model, data[slot.split.test[:_CORRELATED]])
            details |= {"correlation": layer_correlation(layers)} if layers[1:] else {}
        details["history"] = list(map(dataclasses.asdict, result.history))
        cost = result.seconds + spent, peak.bytes, sum(one.numel() for one in model.parameters())
        run = Run(result.validation, result.test, result.scores, *cost, details)
        return self._recorded(slot, run, model, *tested)

    def _recorded(
        self, slot: Slot, run: Run, model: Network | None, outputs: Tensor, y: Tensor
    ) -> Run:
        run = dataclasses.replace(run, points=evidence.points(self.protocol, outputs, y))
        if slot.folder is not None and is_leader():
            evidence.write_rows(slot.folder, self.protocol, slot.split, outputs)
        slot.record(run, model)
        return run

    def _classify(self, slots: list[Slot]) -> list[Run]:
        """The folds share their Gram matrices, so they run together and share the time equally."""
        import_module("gnnops.graph_kernels")  # which must not count as its time and memory
        label, task, start = self.entry.label, self.protocol.task, time.perf_counter()
        data = self.protocol.data
        bar = progress(None, label, "settings", shown=self.progress is True and is_watched())

        def show(settings: dict[str, Any]) -> None:
            self.progress(f"{label}: tried {settings}") if callable(self.progress) else bar.update()

        with bar, Peak(torch.device("cpu")) as peak:
            splits = [slot.split for slot in slots]
            folds = classical.cross_validate(self.entry.name, data, splits, task, show)
        cost, runs = ((time.perf_counter() - start) / len(slots), peak.bytes), []
        for slot, fold in zip(slots, folds, strict=True):
            run = Run(
                fold.validation, fold.scores[task.metric], fold.scores, *cost, None, fold.settings
            )
            if model := fold.model() if fold.model and slot.folder else None:
                model.metric, model.positive = task.metric, task.positive
                model.coverage = Coverage.of(model.schema, data, *slot.split[:2])
            runs.append(
                self._recorded(slot, run, model, fold.outputs, data.whole.y[slot.split.test])
            )
        return runs
