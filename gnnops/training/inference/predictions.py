"""A table of predictions, with one row for each row of the input."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnops.data import Dataset, Schema, load, load_graph
from gnnops.data.conform import recoded
from gnnops.data.errors import listing
from gnnops.data.sources import node_ids
from gnnops.data.tables.cells import parse_id
from gnnops.models import Network
from gnnops.models.parts.coverage import judged
from gnnops.training.graphs import embed_layers, predict
from gnnops.training.inference import explaining
from gnnops.training.inference.table import Predictions
from gnnops.training.links import predict_links
from gnnops.training.nodes import predict_nodes, whole_batch
from gnnops.training.randomness import seeded
from gnnops.training.store.models import load_all
from gnnops.training.tasks import LINKS, task_for

FAULTS = ValueError, MemoryError, RuntimeError, IndexError, ArithmeticError
"""What a model raises for a graph that it cannot take. PyTorch's lack of memory is among them."""
Cells = list[list[Any]]


def predictions(
    models: Network | Sequence[Network] | str | os.PathLike[str],
    data: Any,
    pairs: Sequence[tuple[Any, Any]] | None = None,
    seed: int = 0,
    *,
    similarity: bool | None = None,
    explain: bool | int | str = False,
) -> Predictions:
    """Probabilities or values for graphs, nodes or `pairs` of node ids, by the models' task.

    Args:
        models: one, several or a saved folder. Several, such as the folds of one, are averaged,
            and each output also gets its spread: the standard deviation over them.
        data: a data set, whatever `gnnops.data.load` takes, or one SMILES.
        seed: for models that sample.
        similarity: add each graph's similarity to the nearest training graph, and whether it lies
            outside what validation covered. By default molecules and several runs get them.
        explain: add each graph's weights from `explain`, for this class or target. True takes the
            positive of two classes, the likeliest of more, or else the first target.
    """
    runs = runs_of(models)
    first, task, data = runs[0], runs[0].task, _read(runs[0], data)
    if (task == "link") != (pairs is not None):
        need = "needs" if pairs is None else "takes no"
        raise ValueError(f"a model of {task}s {need} pairs of nodes (--pairs)")
    inputs = own_rows(data, task) if pairs is None else _pair_rows(data, pairs)
    coverages = [model.coverage for model in runs if model.coverage is not None]
    if similarity is None:
        similarity = len(runs) > 1 or "smiles" in inputs.ids
    similarity = similarity and len(coverages) == len(runs)

    def score(part: Dataset) -> Cells:
        part = first.prepare(part)  # whose structure the other runs share
        with seeded(seed, first.device):
            values = torch.stack([_decoded(model, part, inputs.pairs) for model in runs])
        groups = [output_cells(values.mean(0), first.schema, task)]
        if len(runs) > 1:
            groups.append(_rounded(values.std(0) if values.numel() else values[0], 4))
        if similarity:
            nearest, outside = judged(coverages, recoded(part, first.schema))
            groups += [_rounded(nearest[:, None], 4), outside[:, None].tolist()]
        if explain is not False:
            groups.append(_weights(runs, part, explain, values.mean(0), seed))
        return [[cell for group in row for cell in group] for row in zip(*groups, strict=True)]

    columns = output_names(first.schema, task, first.hidden)
    numbers = columns[bool(first.schema.classes) and task != "link" :]
    columns += [f"{name} spread" for name in numbers] * (len(runs) > 1)
    columns += ["similarity", "outside"] * similarity + ["weights"] * (explain is not False)
    table = _table(data, inputs, columns, score, task)
    notes = [*first.notes, *_unseen(runs, recoded(data, first.schema))]
    notes += [f"the mean of {len(runs)} runs"] * (len(runs) > 1)
    if explain is not False and len(numbers) > 1:
        output = _explained_output(first, explain)
        name = "each row's likeliest class" if output is None else numbers[output]
        notes.append(f"a positive weight raises {name}; --target chooses another output")
    table.notes[len(data.notes) : len(data.notes)] = notes
    return table


def embeddings(model: Network | str | os.PathLike[str], data: Any, seed: int = 0) -> Predictions:
    """As `predictions`, with the vector that the head reads for each graph, or each node's own."""
    model, *others = runs_of(model)
    if others:
        raise ValueError(
            "the vectors of different runs cannot be averaged; name one, such as run-1"
        )
    data, level = _read(model, data), "graph" if model.task == "graph" else "node"

    @torch.no_grad()
    def vectors(part: Dataset) -> Tensor:
        with seeded(seed, model.device):
            if level == "graph":
                return embed_layers(model, part)[-1]
            return model.eval().embed_nodes(whole_batch(model, part)).cpu()

    width = vectors(data[:0]).size(1) if level == "graph" else model.hidden
    columns = [f"e{number}" for number in range(width)]
    return _table(data, own_rows(data, level), columns, lambda part: _rounded(vectors(part)), level)


def runs_of(models: Network | Sequence[Network] | str | os.PathLike[str]) -> list[Network]:
    if isinstance(models, str | os.PathLike):
        return load_all(models)
    runs = [models] if isinstance(models, Network) else list(models)
    if len({(one.task, *output_names(one.schema, one.task, one.hidden)) for one in runs}) != 1:
        raise ValueError("give one model, or several with the same task and targets")
    return runs


def _read(model: Network, source: Any) -> Dataset:
    if isinstance(source, Dataset):
        return source
    if model.task == "graph":
        return load(source, like=model.schema, skip_bad=True)
    return load_graph(source, like=model.schema)


class _Inputs(NamedTuple):
    ids: Mapping[str, Sequence[Any]]  # the columns that name each row
    scored: Any  # the row behind each output
    problems: Mapping[int, str]
    pairs: Tensor | None = None


def own_rows(data: Dataset, task: str) -> _Inputs:
    every = torch.arange(len(data) if task == "graph" else data.whole.num_nodes)
    if data.origin is None:
        return _Inputs({task: range(len(every))}, every, {})
    rows, ids = data.field("row"), {**data.origin.further, data.origin.key: data.origin.names}
    return _Inputs(ids, every if rows is None else rows, data.origin.problems)


def _pair_rows(data: Dataset, pairs: Sequence[tuple[Any, Any]]) -> _Inputs:
    position = {name: number for number, name in enumerate(node_ids(data))}
    found = [position.get(parse_id(str(name)), -1) for pair in pairs for name in pair]
    ends = torch.tensor(found, dtype=torch.long).view(-1, 2).T
    known = (ends >= 0).all(0)
    problems = {
        row: f"{pairs[row][end]!r} is not a node of {data.name}"
        for end, row in (ends < 0).nonzero().tolist()
    }
    ids = {name: [pair[end] for pair in pairs] for end, name in enumerate(("source", "target"))}
    return _Inputs(ids, known.nonzero().flatten(), problems, ends[:, known])


def _table(
    data: Dataset, inputs: _Inputs, columns: list[str], score: Callable[[Dataset], Cells], task: str
) -> Predictions:
    problems, scored = dict(inputs.problems), inputs.scored.tolist()

    def score_apart(first: int, end: int) -> Iterator[tuple[int, list[Any]]]:
        """Halves the graphs until the one that the model cannot take is alone."""
        try:
            part = data if end - first == len(data) else data[first:end]
            yield from zip(scored[first:end], score(part), strict=True)
            return
        except FAULTS as error:
            cause = " ".join(str(error).replace("graph 0", "the graph").split()) or repr(error)
        if end - first == 1:
            problems[scored[first]] = cause
        for half in ((first, (first + end) // 2), ((first + end) // 2, end)) * (end - first > 1):
            yield from score_apart(*half)

    if task == "graph" and len(data):
        score(data[:0])  # what is wrong with all rows is an error
        outputs = dict(score_apart(0, len(data)))
    else:
        outputs = dict(zip(scored, score(data) if len(data) else [], strict=True))
    rows = [
        [*(column[i] for column in inputs.ids.values()), *outputs.get(i, [None] * len(columns))]
        + [problems.get(i)] * bool(problems)
        for i in (sorted({*outputs, *problems}) if problems else outputs)
    ]
    notes = list(data.notes)
    if failed := len(problems) - len(inputs.problems) * (task != "link"):
        notes.append(f"{failed:,} row(s) could not be scored; the column error says why")
    return Predictions([*inputs.ids, *columns] + ["error"] * bool(problems), rows, notes)


def _decoded(model: Network, data: Dataset, pairs: Tensor | None) -> Tensor:
    if pairs is not None:
        return LINKS.decode(predict_links(model, data, pairs)[:, None].double())
    outputs = (predict if model.task == "graph" else predict_nodes)(model, data)
    return task_for(model.schema).decode(outputs.double())


def _explained_output(model: Network, target: bool | int | str) -> int | None:
    """Its position, or None for each graph's likeliest class."""
    if target is not True:
        return explaining.output_of(model, target)
    classes = len(model.schema.classes or ())
    return None if classes > 2 else int(classes == 2 and model.positive != 0)


def _weights(
    runs: Sequence[Network], data: Dataset, target: bool | int | str, values: Tensor, seed: int
) -> Cells:
    """The runs' mean. All explain the same class, which is the likeliest by their mean `values`."""
    output = _explained_output(runs[0], target)
    chosen = values.argmax(1) if output is None else torch.full((len(data),), output)
    each = (explaining.explain(model, data, chosen, seed=seed) for model in runs)
    return [_rounded(torch.stack(own).mean(0)[None], 4) for own in zip(*each, strict=True)]


def output_names(schema: Schema, task: str, hidden: int) -> list[str]:
    if schema.classes is not None and task != "link":
        return ["prediction", *(f"p({name})" for name in schema.classes)]
    names = schema.targets or [f"y{number}" for number in range(schema.outputs or hidden)]
    return ["probability"] if task == "link" else list(names)


def output_cells(values: Tensor, schema: Schema, task: str) -> Cells:
    numbers = _rounded(values, 15 if "y" in schema.offsets else 7)
    if task == "link" or schema.classes is None:
        return numbers
    likeliest = (schema.classes[code] for code in values.argmax(1).tolist())
    return [[name, *row] for name, row in zip(likeliest, numbers, strict=True)]


def _rounded(values: Tensor, digits: int = 7) -> Cells:
    return [[float(f"{value:.{digits}g}") for value in row] for row in values.tolist()]


def _unseen(runs: Sequence[Network], data: Dataset) -> Iterator[str]:
    for level in ("node", "edge"):
        if (codes := data.field(f"{level}_label")) is None:
            continue
        named = data.schema.columns(level)
        known = zip(*(model.known_labels(level) for model in runs), strict=True)
        columns = zip(data.schema.features(level)[1], known, strict=False)
        for number, (vocabulary, seen) in enumerate(columns):
            anywhere = set().union(*seen)
            found = (vocabulary[code] for code in codes[:, number].unique().tolist())
            if new := [repr(label) for label in found if label not in anywhere]:
                column = f"{level} {named[1][number] if named else 'label'}"
                yield f"{column}: {listing(new, 5)} never occurred in training, so had no effect"
