import pytest
import torch
from torch.testing import assert_close

import gnnops
from tests import references
from tests.graphs import random_batch
from tests.promises import Case, Promises, values

REDUCTIONS = {reduce: {"reduce": reduce} for reduce in ("sum", "mean", "max", "min")}


def batch_of(size):
    return random_batch([40, 0, 2500, 300] if size == "large" else [3, 0, 4] * size)


class TestScatter(Promises):
    variants, traced, planned = REDUCTIONS, ["mean", "min"], False

    def case(self, size, width, reduce):
        rows = 5000 if size == "large" else 11 * size
        index = torch.randint(3, (rows,)) * 2
        return Case(
            lambda index, src: gnnops.scatter(src, index, dim_size=6, reduce=reduce),
            lambda src: references.reduce_groups(src, index, 6, reduce),
            index,
            {"src": values(rows, width)},
        )


class TestPool(Promises):
    variants, traced = REDUCTIONS, ["sum", "max"]

    def case(self, size, width, reduce):
        edges = batch_of(size)
        index = torch.repeat_interleave(edges.ptr.diff())
        return Case(
            lambda graph, x: gnnops.pool(x, graph, reduce),
            lambda x: references.reduce_groups(x, index, len(edges.ptr) - 1, reduce),
            edges.graph(),
            {"x": values(edges.targets, width)},
        )


class TestUnpool(Promises):
    def case(self, size, width):
        edges = batch_of(size)
        return Case(
            lambda graph, x: gnnops.unpool(x, graph),
            lambda x: x.repeat_interleave(edges.ptr.diff(), 0),
            edges.graph(),
            {"x": values(len(edges.ptr) - 1, width)},
        )


@pytest.mark.parametrize("reduce", ["sum", "add", "mean", "max", "amin"])
@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
def test_scatter_equals_pyg(reduce, dim, dtype):
    from torch_geometric.utils import scatter

    src = (torch.randn(9, 8, 7) * 10).to(dtype)
    index = torch.randint(4, (src.size(dim),)) * 2
    for dim_size in (None, 9):
        arguments = src, index, dim, dim_size, reduce
        assert_close(gnnops.scatter(*arguments), scatter(*arguments), check_stride=True)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32])
def test_narrow_integers_do_not_overflow(dtype):
    largest = 1 if dtype == torch.bool else torch.iinfo(dtype).max
    src, index = torch.full((300,), largest).to(dtype), torch.zeros(300, dtype=torch.long)
    found = [gnnops.scatter(src, index, reduce=reduce).item() for reduce in ("sum", "mean", "max")]
    assert found == [300 * largest, pytest.approx(largest), largest]


def test_scatter_of_nothing():
    assert gnnops.scatter(torch.ones(0, 3), torch.ones(0, dtype=torch.long)).shape == (0, 3)


def test_scatter_compiles_without_dim_size():
    compiled = torch.compile(gnnops.scatter, backend="aot_eager", fullgraph=True, dynamic=True)
    assert compiled(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([2, 0, 2])).tolist() == [2, 0, 5]


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("index", "dim_size", "message"),
    [([0, -100], None, r"index\[1\] is -100"), ([2, 0], 2, r"index\[0\] is 2, but dim_size is 2")],
)
def test_scatter_names_a_bad_index(index, dim_size, message, device):
    src, index = torch.ones(2, device=device), torch.tensor(index, device=device)
    with pytest.raises(IndexError, match=message):
        gnnops.scatter(src, index, dim_size=dim_size)


def test_pool_without_ptr_gives_one_row():
    graph = gnnops.Graph(torch.tensor([[0], [1]]), 3)
    assert gnnops.pool(torch.tensor([[1.0], [2.0], [6.0]]), graph, "mean").tolist() == [[3]]


def test_pool_by_a_batch_vector_points_to_scatter():
    with pytest.raises(TypeError, match="use scatter"):
        gnnops.pool(torch.ones(2, 1), torch.tensor([0, 0]))
