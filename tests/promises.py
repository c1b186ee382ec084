"""The promises that every op keeps, as tests that an op's own test class inherits.

A subclass of `Promises` lists `variants` and writes `case`. See docs/adding-an-op.md.
"""

import contextlib
import copy
import ctypes
import io
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.transforms import FIRST_ORDER_BACKWARD, PLAIN, TRANSFORMS

DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
TOLERANCE = dict(zip(DTYPES, [1e-11, 2e-5, 2e-3, 1.6e-2], strict=True))
# Below one SIMD vector, whole and broken tiles, and both kinds of GPU load.
WIDTHS = [1, 3, 8, 16, 24, 37, 64, 100]


class Case(NamedTuple):
    """`op(structure, **inputs)` must equal `reference(**inputs)`, which is plain PyTorch."""

    op: Callable
    reference: Callable
    structure: Any  # a Graph or the like, tensors of indices, or a tuple of these
    inputs: dict  # float64 tensors, named as the op's arguments; the features come first

    def on(self, device, dtype=torch.float64):
        inputs = {name: value.to(device, dtype) for name, value in self.inputs.items()}
        structure = tree_map_only(torch.Tensor, lambda t: t.to(device), self.structure)
        return self._replace(structure=structure, inputs=inputs)

    def run(self, **inputs):
        return self.op(self.structure, **inputs)


def values(*shape):
    """Random multiples of 1/8, never 0. Sums and products of a few are exact in float32, so a
    kernel and its reference agree on every tie and on every side of ReLU's kink."""
    return (torch.randint(1, 25, shape) * (2 * torch.randint(2, shape) - 1)).double() / 8


def upstream_of(out):
    steps = torch.arange(out.numel(), device=out.device)
    return ((steps * 7 % 11 - 4.5) / 4).view(out.shape).to(out.dtype)


def with_gradients(function, inputs, create_graph=False):
    """The outputs of `function`, then the gradient of each input for fixed upstream gradients."""
    leaves = {name: value.detach().requires_grad_() for name, value in inputs.items()}
    outputs = tree_leaves(function(**leaves))
    upstream = list(map(upstream_of, outputs))
    grads = torch.autograd.grad(outputs, list(leaves.values()), upstream, create_graph=create_graph)
    return [tensor.detach() for tensor in (*outputs, *grads)]


def assert_agree(found, expected, dtype):
    """Equal up to the rounding of `dtype`, at the scale of each tensor."""
    for ours, theirs in zip(found, expected, strict=True):
        scale = float(theirs.nan_to_num(0, 0, 0).abs().max()) if theirs.numel() else 0
        margin = TOLERANCE[dtype] * max(scale, 1e-3)
        assert_close(
            ours.cpu().double(), theirs.cpu().double(), rtol=0, atol=margin, equal_nan=True
        )


def assert_matches_reference(case, device, dtype=torch.float64):
    case = case.on(device, dtype)
    found = with_gradients(case.run, case.inputs)
    assert {tensor.dtype for tensor in found} == {dtype}
    assert_agree(found, with_gradients(case.reference, case.on("cpu").inputs), dtype)


def assert_same_bits(found, expected):
    assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def far_end(tensor, like):
    return tensor[tuple(slice(-size, None) for size in like.shape)]


def at_far_end(value, shape):
    zeros = value.new_zeros(shape)
    far_end(zeros, value).copy_(value)
    return zeros


@contextlib.contextmanager
def poisoned_memory():
    """New tensors hold NaN, and not the right answer that an earlier run left in their memory."""
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(False)


def heap_in_use():
    class Counters(ctypes.Structure):
        _fields_ = [("values", ctypes.c_size_t * 10)]

    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Counters
    return mallinfo().values[7]  # uordblks


class NativeCalls(TorchDispatchMode):
    """Records the first call of each `torch.ops.gnnops` op."""

    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "gnnops":
            self.calls.setdefault(op, args)
        return op(*args, **(kwargs or {}))


class Promises:
    variants: ClassVar[dict] = {"default": {}}
    """Options for `case`, by name. Each is checked against its reference in every dtype."""

    traced: ClassVar[list | None] = None
    """The variants that also go through the slow tracing tests; by default, all."""

    def case(self, size, width, **variant):
        """A random `Case`. size 0 is empty, 1 to 3 are tiny and differ in every count, and
        "large" is enough for several threads and blocks, with hubs if the op splits them."""
        raise AssertionError("a subclass must define case")

    def pytest_generate_tests(self, metafunc):
        for argument, names in (
            ("variant", self.variants),
            ("traced", self.traced or self.variants),
        ):
            if argument in metafunc.fixturenames:
                metafunc.parametrize(argument, [self.variants[n] for n in names], ids=list(names))

    # Values and gradients

    @pytest.mark.kernel
    @pytest.mark.parametrize("dtype", DTYPES, ids=str)
    def test_matches_reference_at_any_width(self, variant, dtype, device):
        for width in WIDTHS:
            assert_matches_reference(self.case(3, width, **variant), device, dtype)

    @pytest.mark.kernel
    def test_large_input(self, variant, device):
        case = self.case("large", 20, **variant)
        for dtype in DTYPES if device.type == "cuda" else [torch.float32]:
            assert_matches_reference(case, device, dtype)

    @pytest.mark.kernel
    def test_empty_input(self, variant, device):
        for size, width in ((0, 4), (1, 0)):
            assert_matches_reference(self.case(size, width, **variant), device)

    @pytest.mark.kernel
    def test_any_strides_and_alignment(self, variant, device):
        case = self.case(2, 8, **variant).on(device, torch.float32)
        expected = with_gradients(case.run, case.inputs)
        for relaid in (
            lambda t: torch.stack([t, t], -1)[..., 0],
            lambda t: t.transpose(0, -1).contiguous().transpose(0, -1),
            lambda t: torch.cat([t.new_zeros(1), t.flatten()])[1:].view(t.shape),
        ):
            inputs = {name: relaid(value) for name, value in case.inputs.items()}
            assert_agree(with_gradients(case.run, inputs), expected, torch.float32)

    def test_first_and_second_derivatives(self, variant, device):
        case = self.case(1, 2, **variant).on(device)
        # The noise breaks ties, where there is no derivative.
        inputs = [(v + torch.rand_like(v) / 16).requires_grad_() for v in case.inputs.values()]

        def function(*tensors):
            return case.run(**dict(zip(case.inputs, tensors, strict=True)))

        assert torch.autograd.gradcheck(function, inputs)
        self.check_second_derivatives(case, function, inputs)

    def check_second_derivatives(self, case, function, inputs):
        assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)
        for dtype in (torch.float64, torch.bfloat16):
            cast = case.on(inputs[0].device, dtype)
            replayed = with_gradients(cast.run, cast.inputs, create_graph=True)
            assert_agree(replayed, with_gradients(cast.run, cast.inputs), dtype)

    transforms_refused: ClassVar[bool] = False
    """Whether the op answers forward mode and torch.func.grad with an error."""

    @pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda transform: transform.__name__)
    def test_transform_is_right_or_refused(self, variant, transform, device):
        case = self.case(1, 2, **variant)
        moved = case.on(device)

        def applied(function, inputs, transform=transform):
            def flat(*tensors):
                outputs = tree_leaves(function(**dict(zip(inputs, tensors, strict=True))))
                return torch.cat([out.flatten() for out in outputs])

            return tree_leaves(transform(flat, tuple(inputs.values())))

        if self.transforms_refused and transform not in FIRST_ORDER_BACKWARD:
            with pytest.raises(RuntimeError, match="gnnops"):
                applied(moved.run, moved.inputs)
            return
        expected = applied(case.reference, case.inputs, PLAIN.get(transform, transform))
        for ours, theirs in zip(applied(moved.run, moved.inputs), expected, strict=True):
            assert_close(ours.cpu(), theirs, rtol=1e-8, atol=1e-8)

    def test_each_gradient_alone(self, variant, device):
        case = self.case(1, 4, **variant).on(device)
        for name, value in case.inputs.items():
            others = {other: case.inputs[other] for other in case.inputs if other != name}

            def ours(others=others, **one):
                return case.run(**one, **others)

            expected = with_gradients(case.run, case.inputs)[-len(case.inputs) :]
            found = with_gradients(ours, {name: value})[-1]
            assert_same_bits(found, expected[list(case.inputs).index(name)])

    @pytest.mark.kernel
    @pytest.mark.parametrize("special", [float("nan"), float("inf"), -float("inf")])
    def test_nan_and_infinity_propagate(self, variant, special, device):
        case = self.case(3, 5, **variant)
        features = next(iter(case.inputs.values()))
        features[torch.rand(features.shape) < 0.05] = special
        moved = case.on(device, torch.float32)
        found, expected = moved.run(**moved.inputs), case.reference(**case.inputs)
        self.compare_non_finite(tree_leaves(found), tree_leaves(expected))

    def compare_non_finite(self, found, expected):
        assert_agree(found, expected, torch.float32)

    def test_autocast(self, variant, device):
        """The features come out of a Linear in bfloat16; the other inputs stay in float32."""
        case = self.case(2, 8, **variant).on(device, torch.float32)
        first = next(iter(case.inputs))

        def mixed(**inputs):
            with torch.autocast(device.type, torch.bfloat16):
                identity = torch.eye(inputs[first].size(-1), device=device)
                return case.run(**inputs | {first: inputs[first] @ identity})

        expected = with_gradients(case.reference, case.on("cpu").inputs)
        assert_agree(with_gradients(mixed, case.inputs), expected, torch.bfloat16)

    # Repeatability

    def test_same_bits_at_any_thread_count(self, variant, device):
        case = self.case("large", 48, **variant).on(device, torch.float32)
        inputs = {name: torch.randn_like(value) for name, value in case.inputs.items()}
        threads = torch.get_num_threads()
        try:
            results = []
            for count in (1, 3, 4, 4):
                torch.set_num_threads(count)
                results.append(with_gradients(case.run, inputs))
        finally:
            torch.set_num_threads(threads)
        for result in results[1:]:
            assert_same_bits(result, results[0])

    def test_nothing_is_cached(self, variant, device):
        case = self.case(2, 4, **variant).on(device)
        case.run(**case.inputs)
        for value in case.inputs.values():
            value.data.copy_(values(*value.shape))  # through .data, which no version counter sees
        assert_matches_reference(case, device)

    def test_leaks_no_memory(self, traced):
        case = self.case(1, 4, **traced).on("cpu", torch.float32)
        used = []
        for _ in range(5):  # a leak shows in every round; caches and free lists do not
            for _ in range(150):
                with_gradients(case.run, case.inputs)
            used.append(heap_in_use())
        assert torch.tensor(used).diff().min() < 150 * 24

    def test_structure_survives_copying(self, traced, device):
        case = self.case(2, 4, **traced).on(device)
        file = io.BytesIO()
        torch.save(case.structure, file)
        file.seek(0)
        for structure in (copy.deepcopy(case.structure), torch.load(file, weights_only=True)):
            assert_same_bits(case.op(structure, **case.inputs), case.run(**case.inputs))

    # Bad input

    def test_errors_name_the_argument(self, variant, device):
        case = self.case(2, 4, **variant).on(device, torch.float32)
        for name, value in case.inputs.items():
            for bad in (value.to(torch.complex64), *self.misshapen(name, value)):
                with pytest.raises((ValueError, TypeError), match=rf"\b{name}\b"):
                    case.run(**case.inputs | {name: bad})

    def misshapen(self, name, value):
        """Forms of an input that must be refused."""
        return [torch.cat([value, value])]

    # Tracing

    def test_opcheck(self, traced, device):
        case = self.case(1, 4, **traced).on(device, torch.float32)
        with NativeCalls() as mode:
            with_gradients(case.run, case.inputs)
        assert mode.calls
        for op, args in mode.calls.items():
            tracked = not op.__name__.split(".")[0].endswith("_backward")
            args = tree_map_only(
                torch.Tensor,
                lambda t, on=tracked: t.detach().clone().requires_grad_(on and t.requires_grad),
                args,
            )
            torch.library.opcheck(op, args)

    def test_compiles_once(self, traced, device):
        torch.compiler.reset()
        counter = CompileCounterWithBackend("aot_eager")
        cases = [self.case(size, 4, **traced).on(device, torch.float32) for size in (1, 2, 3)]
        compiled = torch.compile(cases[0].op, backend=counter, fullgraph=True, dynamic=True)
        frames = set()
        for case in cases:
            found = with_gradients(case._replace(op=compiled).run, case.inputs)
            assert_agree(found, with_gradients(case.run, case.inputs), torch.float32)
            frames.add(counter.frame_count)
        assert len(frames) == 1

    def test_exports(self, traced, device):
        case = self.case(2, 4, **traced).on(device, torch.float32)

        class Module(torch.nn.Module):
            def forward(self, structure, inputs):
                return case.op(structure, **inputs)

        exported = torch.export.export(Module(), (case.structure, case.inputs)).module()
        fresh = {name: torch.randn_like(value) for name, value in case.inputs.items()}
        found = with_gradients(lambda **inputs: exported(case.structure, inputs), fresh)
        assert_agree(found, with_gradients(case.run, fresh), torch.float32)

    # On a GPU

    planned: ClassVar[bool] = True
    """Whether the structure is a built plan, so that the op never waits for the host."""

    def test_reads_nothing_back(self, variant, monkeypatch):
        """Meta tensors have no values to read, and do not mix with the host's."""
        case = self.case(2, 4, **variant).on("meta", torch.float32)
        monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)  # it refuses "meta"
        with NativeCalls() as mode:
            with_gradients(case.run, case.inputs)
        checking = {torch.ops.gnnops.plan_edges.default, torch.ops.gnnops.plan_index.default}
        assert checking.isdisjoint(mode.calls) == self.planned

    @pytest.mark.parametrize("dtype", DTYPES, ids=str)
    def test_same_bits_on_every_run(self, variant, dtype, gpu):
        case = self.case("large", 48, **variant).on(gpu, dtype)
        inputs = {name: torch.randn_like(value) for name, value in case.inputs.items()}
        first, held = with_gradients(case.run, inputs), []
        for _ in range(3):
            with poisoned_memory():
                assert_same_bits(with_gradients(case.run, inputs), first)
            held.append(torch.cuda.memory_allocated())
        assert held[-1] <= held[0]

    def test_side_stream(self, variant, gpu):
        case = self.case("large", 16, **variant).on(gpu, torch.float32)
        expected = with_gradients(case.run, case.inputs)
        late = {name: torch.zeros_like(value) for name, value in case.inputs.items()}
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(50_000_000)  # cycles, in which a kernel on another stream reads zeros
            for name, value in late.items():
                value.copy_(case.inputs[name])
            assert_same_bits(with_gradients(case.run, late), expected)

    @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
    def test_cuda_graph(self, variant, dtype, gpu):
        """Capture fails at any wait for the device, in PyTorch or in our own library."""
        if not self.planned:
            pytest.skip("checks its index on the host")
        case = self.case("large", 16, **variant).on(gpu, dtype)
        with_gradients(case.run, case.inputs)  # loads and compiles the kernels
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            captured = with_gradients(case.run, case.inputs)
        for _ in range(2):
            for value in case.inputs.values():
                value.normal_()
            graph.replay()
            assert_same_bits(captured, with_gradients(case.run, case.inputs))

    def independent_axis(self, name, value):
        """The axis of an input along which zeros change none of the other results, or None."""
        return -1 if value.dim() > 1 else None

    def test_zeros_in_front_change_nothing(self, traced):
        self.check_with_zeros_in_front(traced, "cpu", 2**14)

    @pytest.mark.huge
    def test_over_two_billion_elements(self, traced, gpu):
        torch.cuda.empty_cache()
        if torch.cuda.mem_get_info()[0] < 70 * 2**30:
            pytest.skip("needs 70 GiB on the GPU")
        self.check_with_zeros_in_front(traced, gpu, 2**31 + 2**28)

    def check_with_zeros_in_front(self, variant, device, elements):
        """Grows the largest input or result to `elements`, with the case itself at the far end."""
        case = self.case(3, 16, **variant).on(device, torch.bfloat16)
        expected = with_gradients(case.run, case.inputs)
        axes = {name: self.independent_axis(name, value) for name, value in case.inputs.items()}
        growing = [expected[0], *(case.inputs[name] for name in axes if axes[name] is not None)]
        copies = elements // max(tensor.numel() for tensor in growing) + 1
        leaves = {}
        for name, value in case.inputs.items():
            shape = list(value.shape)
            if axes[name] is not None:
                shape[axes[name]] *= copies
            leaves[name] = at_far_end(value, shape).requires_grad_()
        outputs = tree_leaves(case.run(**leaves))
        pairs = zip(expected, outputs, strict=False)
        upstream = [at_far_end(upstream_of(small), out.shape) for small, out in pairs]
        found = [*outputs, *torch.autograd.grad(outputs, list(leaves.values()), upstream)]
        assert max(tensor.numel() for tensor in found) > elements
        ends = [far_end(*pair).detach() for pair in zip(found, expected, strict=True)]
        assert_agree(ends, expected, torch.bfloat16)

    @pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
    def test_second_gpu(self, traced, gpu):
        assert_matches_reference(self.case(3, 16, **traced), torch.device("cuda:1"))
