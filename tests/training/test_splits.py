import networkx as nx
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnnops
from gnnops.data import DataError
from gnnops.training import kfold_splits, make_splits, random_split, scaffold_split


def with_classes(*sizes):
    return gnnops.data.load([nx.Graph(y=y) for y, size in enumerate(sizes) for _ in range(size)])


@pytest.mark.parametrize("sizes", [(50, 50), (90, 7, 3), (2, 1)], ids=str)
def test_a_random_split_is_seeded_stratified_and_complete(sizes):
    data = with_classes(*sizes)
    split = random_split(data, seed=3)
    assert sorted(torch.cat(split).tolist()) == list(range(len(data)))
    assert all(map(torch.equal, split, random_split(data, seed=3)))
    for ids in split:
        share = torch.tensor(sizes) * len(ids) / len(data)
        assert (data.y[ids].bincount(minlength=len(sizes)) - share).abs().max() <= 1


@given(st.lists(st.integers(4, 30), min_size=2, max_size=4), st.integers(2, 8), st.integers(0, 9))
def test_folds_test_each_graph_once_and_are_stratified(sizes, folds, seed):
    data = with_classes(*sizes)
    splits, everything = kfold_splits(data, folds, seed), list(range(len(data)))
    assert sorted(torch.cat([split.test for split in splits]).tolist()) == everything
    for split in splits:
        assert sorted(torch.cat(split).tolist()) == everything
        counts = data.y[split.test].bincount(minlength=len(sizes))
        assert (counts - torch.tensor(sizes) / folds).abs().max() < 1


def test_groups_stay_whole_and_graphs_without_a_target_stay_out():
    groups, y = torch.randint(12, (60,)), torch.randint(-1, 2, (60,))
    data = with_classes(30, 30).with_field("group", groups, "graph").with_field("y", y, "graph")
    for split in [*kfold_splits(data, 4), random_split(data)]:
        assert torch.cat(split).sort().values.tolist() == (y >= 0).nonzero().flatten().tolist()
        assert sum(len(groups[ids].unique()) for ids in split) == len(groups[y >= 0].unique())


def test_scaffolds_go_to_one_part_and_the_rarest_are_held_out(tmp_path):
    rings = {"c1ccccc1": 10, "C1CCCCC1": 6, "C1CC1": 2, "c1ccncc1": 1, "C1CCC1": 1}
    rows = [f"{'C' * i}{ring},{i % 2}\n" for ring, count in rings.items() for i in range(count)]
    (tmp_path / "m.csv").write_text("smiles,y\n" + "".join(rows))
    data = gnnops.data.load(tmp_path / "m.csv")
    assert [ids.tolist() for ids in scaffold_split(data)] == [list(range(16)), [16, 17], [18, 19]]
    tests = [split.test.tolist() for split in make_splits(data, "scaffold", 3)]
    assert tests == [list(range(10)), [*range(10, 16), 18], [16, 17, 19]]  # 18 validates the last


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "cannot make 1 fold"),
        ({"folds": 11}, "10 graph.* cannot make 11"),
        ({"folds": 2, "test": 0.2}, "no test share"),
        ({"kind": "given"}, "comes with no split"),
        ({"kind": "scaffold"}, "SMILES"),
        ({"test": 0.95}, "sum below 1"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises((ValueError, DataError), match=message):
        make_splits(with_classes(5, 5), **options)


def test_scaffolds_that_share_a_group_stay_together(tmp_path):
    rows = [f"C1{'C' * (2 + i // 2)}1,{i % 2},{(i + 1) // 2 + i // 8 * 9}\n" for i in range(24)]
    (tmp_path / "m.csv").write_text("smiles,y,group\n" + "".join(rows))
    splits = make_splits(gnnops.data.load(tmp_path / "m.csv"), "scaffold", 3)
    assert sorted(split.test.tolist() for split in splits) == torch.arange(24).view(3, 8).tolist()


@pytest.mark.parametrize("shares", [{}, {"validation": 0.25}])
def test_a_given_test_part_stays_when_validation_is_drawn(shares):
    data = with_classes(15, 15).with_field("split", torch.tensor([0, 0, 2] * 10), "graph")
    (split,) = make_splits(data, **shares)
    assert split.test.tolist() == list(range(2, 30, 3))
    assert list(map(len, split[:2])) == ([15, 5] if shares else [18, 2])


def test_folds_validate_on_other_graphs():
    held = torch.cat([split.validation for split in kfold_splits(with_classes(100, 100))])
    assert len(held.unique()) > 0.55 * len(held)  # independent draws give 0.68


def molecule_table(smiles):
    return gnnops.data.load(
        pd.DataFrame({"smiles": smiles, "y": [i % 2 for i in range(len(smiles))]})
    )


@pytest.mark.parametrize("kind", ["random", "scaffold", "random-scaffold"])
@pytest.mark.parametrize("folds", [None, 3])
def test_equal_molecules_stay_in_one_part(kind, folds):
    spellings = "OCC1{}1", "C1(CO){}1", "[OH][CH2:4][CH]1{}1", "[H]OC([H])([H])C1([H]){}1"
    data = molecule_table([one.format("C" * n) for n in range(2, 22) for one in spellings])
    for split in make_splits(data, kind, folds, seed=1):
        assert sum(len((ids // 4).unique()) for ids in split) == 20


@pytest.mark.parametrize("folds", [None, 3, 10])
def test_uneven_scaffolds_validate_on_a_tenth(folds):
    chains = ["C" * n + tip for n in range(1, 51) for tip in "NOS"]
    benzenes = ["C" * n + "c1ccccc1" for n in range(70)]
    rings = [f"{'C' * k}C1{'C' * n}1" for n in range(2, 42) for k in range(1 + n % 3)]
    data = molecule_table(chains + benzenes + rings)
    splits = make_splits(data, "random-scaffold", folds, seed=2)
    for train, validation, _ in splits:
        assert len(validation) / (len(train) + len(validation)) == pytest.approx(0.1, abs=0.015)
    again, other = (make_splits(data, "random-scaffold", folds, seed=seed) for seed in (2, 3))
    assert splits[0].validation.equal(again[0].validation)
    assert splits[0].validation.tolist() != other[0].validation.tolist()
    if folds == 3:
        report = str(gnnops.training.compare("gin", data, split="scaffold", folds=3, epochs=1))
        assert "of each fold: " in report and "/150, " in report


def test_the_groups_of_nodes_stay_whole():
    nodes = pd.DataFrame({"node": range(100), "class": [0, 1] * 50, "group": list(range(20)) * 5})
    edges = pd.DataFrame({"source": range(99), "target": range(1, 100)})
    for data in (
        gnnops.data.load_graph(edges, labels=nodes),
        gnnops.data.load_graph({"nodes": nodes, "edges": edges}),
    ):
        for split in (random_split(data), *kfold_splits(data, 3)):
            assert sum(len((ids % 20).unique()) for ids in split) == 20
