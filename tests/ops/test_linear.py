import pytest
import torch

from gnnops._backends import SIMD
from gnnops.ops.linear import linear
from tests.promises import Case, Promises, assert_matches_reference, values

pytestmark = pytest.mark.skipif(SIMD != "avx512", reason="other levels use ATen's GEMM")


def linear_case(rows, inputs, outputs, bias=True):
    tensors = {"x": values(rows, inputs), "weight": values(outputs, inputs)}
    return Case(
        lambda _, **tensors: linear(**tensors),
        lambda x, weight, bias=0: x @ weight.T + bias,
        (),
        tensors | ({"bias": values(outputs)} if bias else {}),
    )


class TestLinear(Promises):
    variants = {"bias": {"bias": True}, "no-bias": {"bias": False}}

    @pytest.fixture
    def device(self):
        return torch.device("cpu")

    @pytest.fixture
    def gpu(self):
        pytest.skip("a GPU uses ATen's GEMM")

    def independent_axis(self, name, value):
        return 0 if name == "x" else None

    def case(self, size, width, bias):
        return linear_case(2100 if size == "large" else 7 * size, width, width + 3, bias)

    def test_errors_name_the_argument(self, variant, device):
        with pytest.raises(ValueError, match=r"x must have shape \[2, 4\]"):
            linear(torch.ones(2, 3), torch.ones(5, 4))


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 130, 2), (513, 2, 130), (77, 256, 256)], ids=str)
def test_uneven_shapes(shape):
    assert_matches_reference(linear_case(*shape), "cpu", torch.float32)
