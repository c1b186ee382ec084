import itertools
import math
from collections import Counter

import pytest
import torch
from torch.testing import assert_close

import gnnops
from gnnops.ops.runs import all_subsets, count_subsets, independent_marks, sample_subsets
from tests import references
from tests.graphs import random_batch, random_edges
from tests.promises import values, with_gradients

SIZES = [4, 0, 1, 5]


def space(counts, sizes=SIZES, device="cpu"):
    return gnnops.RunSpace(random_batch(sizes).graph(device), torch.tensor(counts))


def marked_sets(runs, marks):
    """For each graph, the set that each of its runs marks."""
    sizes, counts = runs.graph.ptr.diff().tolist(), runs.counts.tolist()
    blocks = marks.split([size * count for size, count in zip(sizes, counts, strict=True)])
    return [
        [
            tuple(v for v, mark in enumerate(run) if mark)
            for run in block.view(size, count).T.tolist()
        ]
        for block, size, count in zip(blocks, sizes, counts, strict=True)
    ]


def subsets(size, k):
    return [s for j in range(min(k, size) + 1) for s in itertools.combinations(range(size), j)]


def test_rows_go_node_after_node(device):
    runs = space([3, 5, 0, 1], [2, 0, 1, 2], device)
    assert runs.node.tolist() == [0, 0, 0, 1, 1, 1, 3, 4]
    assert runs.run.tolist() == [0, 1, 2, 0, 1, 2, 0, 0]
    assert (runs.num_rows, runs.num_runs, runs.counts.tolist()) == (8, 9, [3, 5, 0, 1])


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_spreading_and_pooling(reduce):
    runs = space([3, 2, 0, 4])
    node, graph, weight = runs.node, runs.graph.batch[runs.node], values(runs.num_rows)

    def ours(x, y):
        return runs.spread(y), runs.pool_nodes(x, reduce, weight), runs.pool_graphs(x, reduce)

    def reference(x, y):
        per_node = references.reduce_groups(x * weight[:, None], node, sum(SIZES), reduce)
        return y[node], per_node, references.reduce_groups(x, graph, len(SIZES), reduce)

    inputs = {"x": values(runs.num_rows, 3), "y": values(sum(SIZES), 3)}
    assert_close(with_gradients(ours, inputs), with_gradients(reference, inputs))


@pytest.mark.parametrize("k", [0, 1, 2, 3, 5, 10**9])
def test_all_subsets_lists_each_set_once_in_binary_order(k, device):
    found = marked_sets(*all_subsets(random_batch(SIZES).graph(device), k))
    assert found == [sorted(subsets(n, k), key=lambda s: sum(2**v for v in s)) for n in SIZES]


def test_counts_are_exact():
    for k in range(5):
        expected = [sum(math.comb(n, j) for j in range(k + 1)) for n in range(400)]
        assert count_subsets(torch.arange(400), k).tolist() == expected


@pytest.mark.parametrize("k", [1, 2, 4])
def test_sampled_sets_are_equally_likely(k, device):
    draws = 6000
    runs = space([draws] * 4, device=device)
    for size, drawn in zip(SIZES, marked_sets(runs, sample_subsets(runs, k)), strict=True):
        found, expected = Counter(drawn), draws / len(subsets(size, k))
        assert set(found) == set(subsets(size, k))
        assert max(abs(count - expected) for count in found.values()) < 4.5 * expected**0.5


def test_independent_marks_have_their_probability(device):
    runs = space([2000] * 4, device=device)
    assert float(independent_marks(runs, 0.2).float().mean()) == pytest.approx(0.2, abs=0.015)
    assert not independent_marks(runs, 0).any()
    assert independent_marks(runs, 1).all()


@pytest.mark.parametrize(("draw", "option"), [(sample_subsets, 2), (independent_marks, 0.3)])
def test_samples_follow_the_generator(draw, option, device):
    runs = space([20] * 4, device=device)
    first, again, other = (draw(runs, option, torch.Generator().manual_seed(s)) for s in (1, 1, 2))
    assert first.equal(again)
    assert not first.equal(other)


def test_too_many_runs_are_refused_with_their_count():
    graph, count = random_batch([300]).graph(), sum(math.comb(300, j) for j in range(5))
    with pytest.raises(MemoryError, match=f"{count:,} runs.*would need.*sample_subsets"):
        all_subsets(graph, 4)
    with pytest.raises(MemoryError, match="sample_subsets"):
        all_subsets(random_batch([2000]).graph(), 2000)  # beyond float64
    with pytest.raises(MemoryError, match="3,000,000,000 rows"):
        gnnops.RunSpace(graph, torch.tensor([10**7]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: space([1, 2]), r"counts must have shape \[4\]"),
        (lambda: space([1, -2, 1, 1]), "counts must not be negative, but holds -2"),
        (lambda: space([1.5, 1, 1, 1]), "counts must be int64 or int32"),
        (lambda: gnnops.RunSpace(random_edges(3, 2, 4).graph(), [1]), "must not be bipartite"),
        (lambda: gnnops.RunSpace(torch.zeros(2, 0), [1]), "graph must be a gnnops.Graph"),
        (lambda: sample_subsets(space([1] * 4), -1), "k must not be negative"),
        (lambda: independent_marks(space([1] * 4), 1.5), "p must be between 0 and 1"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
