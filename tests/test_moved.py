"""What earlier versions pickled still opens."""

import io
import pickle
import zipfile
from importlib import import_module

import networkx as nx
import pytest
import torch

import gnnops
from gnnops._moved import MOVED


def with_old_names(data):
    """Protocol 2 ends a module's name with a newline and stores no length."""
    for old, new in MOVED.items():
        data = data.replace(f"c{new}\n".encode(), f"c{old}\n".encode())
    assert b"gnnops.plans" not in data
    return data


@pytest.mark.parametrize("old", MOVED)
def test_old_name_imports(old):
    assert import_module(old) is import_module(MOVED[old])


def test_old_pickles_and_saved_files_open():
    graph = gnnops.Graph(torch.tensor([[0, 1], [1, 2]]), 3)
    runs = gnnops.RunSpace(graph, torch.tensor([2]))
    plans = gnnops.TupleSpace(graph, 2), runs, gnnops.AutomorphismGroup(nx.cycle_graph(4))
    saved, old = io.BytesIO(), io.BytesIO()
    torch.save(plans, saved)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(old, "w") as target:
        for name in source.namelist():
            data = source.read(name)
            target.writestr(name, with_old_names(data) if name.endswith(".pkl") else data)
    old.seek(0)
    unpickled = pickle.loads(with_old_names(pickle.dumps(plans, 2)))
    for space, runs, group in (torch.load(old, weights_only=True), unpickled):
        assert gnnops.aggregate(torch.ones(3), space.graph).tolist() == [0, 1, 1]
        assert (space.num_tuples, runs.num_rows, group.order) == (9, 6, 8)
