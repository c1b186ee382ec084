"""Predicting on a file that may not fit in memory."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch

from gnnops._processes import in_order, in_processes
from gnnops._progress import is_watched, progress
from gnnops.data import Dataset
from gnnops.data.sources import Columns, load_in_chunks
from gnnops.models import Network
from gnnops.training.inference.predictions import predictions, runs_of
from gnnops.training.inference.table import Predictions

_MOST_NOTES = 20


def predictions_in_chunks(
    models: Network | Sequence[Network] | str,
    source: Any,
    columns: Columns = None,
    **options: Any,
) -> Iterator[Predictions]:
    """As `predictions`, with its `options`, for some thousands of the rows of `source` at a time.

    If there are several chunks, they are worked on by one process for each of PyTorch's threads.
    All then have the same columns, "error" among them, and each note is given once.
    """
    runs = runs_of(models)
    score: Any = partial(predictions, runs, **options)
    readers = load_in_chunks(source, like=runs[0].schema, skip_bad=True, columns=columns)
    if len(first := list(itertools.islice(readers, 2))) == 1:
        yield score(first[0]())
        return
    on_host, workers = runs[0].device.type == "cpu", torch.get_num_threads()

    def work(read: Callable[[], Dataset], *_: Any) -> Any:
        data = read().replaced(notes=())  # which count the rows of this chunk alone
        return score(data) if on_host else data  # a forked process cannot use the GPU

    jobs = (partial(work, read) for read in itertools.chain(first, readers))
    opening = next(jobs)()  # here, so that every worker inherits what it imports
    others = in_order(in_processes(jobs, workers)) if workers > 1 else (job() for job in jobs)
    done = itertools.chain([opening], others)
    yield from _aligned(done if on_host else map(score, done))


def _aligned(chunks: Iterator[Predictions]) -> Iterator[Predictions]:
    names, told, rows, failed = list[str](), set[str](), 0, 0
    with progress(None, "predicting", "rows", shown=is_watched()) as bar:
        for chunk in chunks:
            names = names or [name for name in chunk.columns if name != "error"] + ["error"]
            cells = chunk.rows
            if chunk.columns != names:
                places = [chunk.columns.index(n) if n in chunk.columns else -1 for n in names]
                cells = [list(map([*row, None].__getitem__, places)) for row in cells]
            late = [name for name in chunk.columns if name not in names]
            said = [f"{name} is left out, as the first rows lack it" for name in late] + chunk.notes
            notes = [one for one in said if one not in told and "column error" not in one]
            told.update(notes := notes[: max(_MOST_NOTES - len(told), 0)])
            rows, failed = rows + len(cells), failed + sum(row[-1] is not None for row in cells)
            bar.update(len(cells))
            yield Predictions(names, cells, notes)
    if failed:
        note = f"{failed:,} of {rows:,} rows could not be scored; the column error says why"
        yield Predictions(names, [], [note])
