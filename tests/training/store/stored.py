"""Writes format-N.zip for the current format: `python -m tests.training.store.stored`.

It holds what users store, and what that must give. A released file never changes.
"""

import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import networkx as nx
import torch

import gnnops
from gnnops import training
from gnnops.models.classical.candidates import CLASSIFIERS, MODELS
from gnnops.training.store.files import VERSION
from tests.models.suite import labelled_graphs
from tests.training.processes import Killed, kill

SPLIT = training.Split(torch.arange(6), torch.arange(6, 9), torch.arange(9, 12))
TINY = {"hidden": 4, "layers": 2}
SMALLER = {
    "autobahn": {"templates": ["path3", nx.cycle_graph(4), "star3"], "blocks": 1, "layers": 1},
    "n1": {"classes": 16},
    "n2": {"classes": 16},
}


def _write_tables(folder):
    lines = {
        "nodes": ["graph,node,element,a,b"],
        "edges": ["graph,source,target,type"],
        "graphs": ["graph,class,mass,wet,dry"],
    }
    for i, graph in enumerate(labelled_graphs([5, 6, 7, 4] * 3)):
        lines["nodes"] += [
            f"{i},{v},{n['label']},{9 * n['x'][0]:.2f},{n['x'][1]:.2f}"
            for v, n in graph.nodes.items()
        ]
        lines["edges"] += [f"{i},{u},{v},b{label}" for u, v, label in graph.edges(data="label")]
        lines["graphs"].append(f"{i},{['odd', 'even'][i % 2]},{i * 7.5},{i % 2},{i // 2 % 2}")
    folder.mkdir()
    for name, rows in lines.items():
        (folder / f"{name}.csv").write_text("\n".join(rows))


def comparison(root, **options):
    data = gnnops.data.load(root / "tables", targets="class")
    found = training.compare(
        "graphlet-kernel,gin", data, split=SPLIT, epochs=3, folder=root / "runs", **TINY, **options
    )
    return [row.runs[0].scores for row in found.models]


def write(root):
    _write_tables(root / "tables")
    cases = [(name, name, "class") for name in gnnops.models.NAMES]
    cases += [("regression", "gin", "mass"), ("multi-label", "gin", "wet,dry")]
    expected = {}
    for label, name, targets in cases:
        data = gnnops.data.load(root / "tables", targets=targets)
        torch.manual_seed(0)
        model = gnnops.models.create(name, data, **TINY | SMALLER.get(name, {}))
        training.fit(model, data, SPLIT, epochs=4, batch_size=2, lr=0.02)
        training.save(model, root / "models" / label)
        table = training.predictions(model, data)
        expected[label] = {
            "columns": table.columns,
            "outputs": training.predict(model, data).tolist(),
        }
    data = gnnops.data.load(root / "tables", targets="class")
    for name in ("gsn+:hidden=4:epochs=2", *sorted(MODELS.keys() - CLASSIFIERS)):  # with its blend
        with tempfile.TemporaryDirectory() as folder:
            training.compare(name, data, split=SPLIT, folder=folder)
            label = "blend" if ":" in name else name
            training.save(model := training.load_all(folder)[0], root / "models" / label)
        columns, outputs = training.predictions(model, data).columns, training.predict(model, data)
        expected[label] = {"columns": columns, "outputs": outputs.float().tolist()}
    scores = comparison(root)
    shutil.rmtree(root / "runs" / "gin")
    with suppress(Killed):
        comparison(root, progress=kill)
    (root / "expected.json").write_text(json.dumps({"models": expected, "comparison": scores}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder))
        shutil.make_archive(str(Path(__file__).with_name(f"format-{VERSION}")), "zip", folder)
