"""Data sets that are saved, and mapped into memory."""

import json
import shutil
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import gnnops
from gnnops import training
from gnnops.data import DataError, dataset, load, save
from gnnops.data.formats import packed
from tests import molecules

FRAME = molecules.frame(90).assign(name=[f"é{number}" for number in range(90)])
FRAME.loc[[3, 50, 89], "smiles"] = "C1C"
FRAME.loc[70, "smiles"] = "BrCC=C"


def read(frame, target="active"):
    return load(frame, targets=target, skip_bad=True)


def described(data):
    """Without the codes, which depend on the order in which labels were met."""
    whole, schema = data[:].whole, data.schema
    labels = [
        [names[code] for code in codes.tolist()]
        for level in ("node", "edge")
        for codes, names in zip(
            data.field(f"{level}_label").T, schema.features(level)[1], strict=True
        )
    ]
    plan = [part.tolist() for part in (*whole.graph.plan, whole.ptr, whole.row)]
    return plan, labels, [schema.classes[code] for code in whole.y], list(data.origin.names)


@pytest.fixture
def small_pieces(monkeypatch):
    for module in (dataset, packed):
        monkeypatch.setattr(module, "PIECE", 1000)


def test_parts_are_joined(tmp_path):
    save((read(FRAME[first : first + 40]) for first in (0, 40, 80)), tmp_path / "set")
    found = load(tmp_path / "set")
    assert described(found) == described(read(FRAME))
    assert list(found.origin.problems) == [3, 50, 89] and found.origin.further["name"][-1] == "é89"


def test_format_1_opens(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("packed-1.zip"), tmp_path)
    assert described(load(tmp_path)) == described(read(FRAME[:8]))


def test_one_graph_and_fields_on_pairs(tmp_path):
    data = gnnops.data.load_graph(nx.karate_club_graph(), targets="club")
    save(data := data.with_field("near", torch.rand(34**2, 2).bfloat16(), "pair"), tmp_path)
    found = gnnops.data.load_graph(tmp_path)
    assert found.schema == data.schema
    for name in ("near", "node_y", "edge_attr", "edge_index"):
        assert_close(getattr(found[0], name), getattr(data[0], name))


@pytest.mark.parametrize("name", ["gsn+", "ngnn"])
def test_a_mapped_set_trains_and_predicts_without_being_copied(
    name, tmp_path, small_pieces, monkeypatch
):
    save(data := read(FRAME, "value"), tmp_path / "set")
    mapped, cut, sizes = load(tmp_path / "set"), dataset.Dataset._cut, []
    assert mapped.mapped and not mapped[:5].mapped
    assert_close(training.random_split(mapped), training.random_split(data))
    monkeypatch.setattr(
        dataset.Dataset, "_cut", lambda own, ids: sizes.append(len(ids)) or cut(own, ids)
    )
    monkeypatch.setattr(training.graphs, "_sample", lambda *_: None)  # of 128 graphs or more
    monkeypatch.setattr(gnnops.models.parts.coverage, "_MOST_NODES", 2000)
    options = {"epochs": 1, "hidden": 8, "batch_size": 16, "blend": False}
    training.compare(name, mapped, folder=tmp_path / "runs", **options)
    parts = list(training.predictions_in_chunks(tmp_path / "runs", tmp_path / "set"))
    assert max(sizes) < len(data) / 2
    expected = training.predictions(tmp_path / "runs", data).rows
    assert [row for part in parts for row in part.rows] == [
        pytest.approx(r, abs=1e-4) for r in expected
    ]


def test_writing_to_a_mapped_tensor_leaves_the_file(tmp_path, small_pieces):
    save(read(FRAME), tmp_path)
    load(tmp_path).y.zero_()
    assert load(tmp_path).y.any()


@pytest.mark.parametrize("mapped", [False, True])
def test_a_damaged_plan_never_reaches_a_kernel(mapped, tmp_path, request):
    request.getfixturevalue("small_pieces") if mapped else None
    save(read(FRAME), tmp_path)
    names = list(json.loads((tmp_path / packed.FILE).read_text())["arrays"])
    for number in (n for n, name in enumerate(names) if name.startswith(("starts", "field.graph"))):
        sound = (path := tmp_path / f"{number}.bin").read_bytes()
        for content in (sound[:-4], sound[:40] + np.int32(10**6).tobytes() + sound[44:]):
            path.write_bytes(content)
            with pytest.raises(DataError, match="damaged"):
                load(tmp_path)[:]
        path.write_bytes(sound)


def test_what_cannot_be_saved_leaves_nothing(tmp_path):
    grouped = read(FRAME.assign(group=range(90)))
    for parts, cause in (
        ([read(FRAME), read(FRAME, "value")], "differs from the first part"),
        ([grouped, grouped], "save them in one"),
        ([], "no graphs"),
    ):
        with pytest.raises(DataError, match=cause):
            save(parts, tmp_path / "set")
    assert not list(tmp_path.iterdir())
    pd.DataFrame().to_csv(tmp_path / "mine.csv")
    with pytest.raises(FileExistsError):
        save(grouped, tmp_path)


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    save(read(FRAME), tmp_path)
    path = tmp_path / packed.FILE
    path.write_text(path.read_text().replace('"version": 1', '"version": 99'))
    with pytest.raises(DataError, match="upgrade gnnops"):
        load(tmp_path)


def test_a_forest_learns_from_a_mapped_set(tmp_path, small_pieces):
    save(data := read(FRAME), tmp_path / "set")
    means = [training.compare("forest", one).best.mean for one in (load(tmp_path / "set"), data)]
    assert means[0] == means[1]
