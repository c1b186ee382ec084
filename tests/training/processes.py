"""Trains every network briefly. The tests run it alone, and under torchrun."""

import sys
from pathlib import Path

import networkx as nx
import torch

import gnnops
from gnnops import training
from gnnops.training import distributed
from tests.models.suite import labelled_graphs

# With batches of 4, the last holds one graph, which leaves a process with none.
SPLIT = training.Split(torch.arange(9), torch.arange(9, 12), torch.arange(12, 15))
CASES = {name: (name, {}, {}) for name in gnnops.models.NAMES} | {
    "virtual node": ("gin", {"virtual_node": True}, {}),
    "recomputed": ("ppgn", {"checkpoint": True}, {}),
    "consistency": ("gin", {}, {"consistency": 0.5}),
    "compiled": ("gin", {}, {"compile": True}),
}


class Killed(Exception):
    pass


def kill(epoch):
    raise Killed


def trained(name, options, settings):
    data = gnnops.data.load(labelled_graphs([5, 2, 7, 6, 4, 3, 6, 5, 4, 5, 6, 3, 4, 5, 6]))
    torch.manual_seed(0)
    model = gnnops.models.create(name, data, hidden=8, layers=2, **options).double()
    result = training.fit(model, data, SPLIT, epochs=2, batch_size=4, **settings)
    figures = [value for epoch in result.history for value in vars(epoch).values()]
    return {"figures": [*figures, *result.scores.values()], "weights": model.state_dict()}


def dealt(folder):
    """More runs than processes, and a task with one batch: each run is trained by one of them."""
    graphs, nodes = (
        gnnops.data.load("csl"),
        gnnops.data.load_graph(nx.karate_club_graph(), targets="club"),
    )
    small, found = {"epochs": 2, "hidden": 4, "layers": 1}, []
    for data, how in ((graphs, {"folds": 3}), (nodes, {"repeats": 2})):
        own = folder and folder.with_name(next(iter(how)))
        (row,) = training.compare("gin", data, folder=own, **small, **how).models
        found += [run.details["history"][-1]["loss"] for run in row.runs]
    return found


def outcomes(folder):
    found = {label: trained(*case) for label, case in CASES.items()} | {"dealt": dealt(folder)}
    try:
        trained("drop-gnn", {}, {"checkpoint": folder, "on_epoch": kill})
    except Killed:
        found["resumed"] = trained("drop-gnn", {}, {"checkpoint": folder})
    return found


if __name__ == "__main__":
    from tests.models.suite import compiling_with

    folder = Path(sys.argv[1])
    with distributed.joined(torch.device("cpu")), compiling_with("aot_eager"):
        torch.save(outcomes(folder / "checkpoint"), folder / f"{distributed.rank()}.pt")
