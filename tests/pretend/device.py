"""A pretend `cuda` device for a CPU build of PyTorch.

Its tensors say that they are on cuda:0, and keep their values on the host, where the CPU's kernels
compute with them. They follow CUDA's rules on mixing devices, on dtypes and on autocast. The card
takes note of every copy to it, and of everything that would make the host wait for it.
"""

import re
import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest import mock
from weakref import WeakSet

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

import gnnops
from gnnops._backends import MISSING
from gnnops._library import TRITON_KERNELS

CUDA, PACKAGE = torch.device("cuda", 0), Path(gnnops.__file__).parent
KERNELS = set(TRITON_KERNELS).union(
    *(
        re.findall(r"GNNOPS_REGISTER\((\w+)\)", path.read_text())
        for path in PACKAGE.parent.glob("csrc/*/binding.cpp")
    )
)
"""The ops of gnnops that are built for a GPU."""

# These return a value to the host, or a tensor whose size depends on values, or check their input.
_WAITING = {"_local_scalar_dense", "is_nonzero", "equal", "allclose", "nonzero", "masked_select"}
_WAITING |= {"_unique2", "unique_dim", "unique_consecutive", "bincount", "_linalg_check_errors"}
_WAITING |= {"plan_edges", "plan_index"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot"}


class OnCard(Tensor):
    """`on_host` holds the values."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, on_host):
        layout = {"strides": on_host.stride(), "storage_offset": on_host.storage_offset()}
        self = Tensor._make_wrapper_subclass(
            cls, on_host.shape, dtype=on_host.dtype, device=CUDA, **layout
        )
        self.on_host = on_host
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return Card.current.__torch_dispatch__(op, types, args, kwargs)

    # PyTorch refuses these for a subclass, or would read the memory that it does not have.

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        return self.cpu().numpy(force=True)

    def __repr__(self):
        return f"OnCard({self.on_host})"

    def __format__(self, spec):
        return format(self.cpu(), spec)

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        vars(copy).update(vars(self) | {"on_host": copy.on_host})
        return memo.setdefault(id(self), copy)


def tensors_mapped(function, value):
    """As `tree_map_only`, which would take most of the tests' time."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, (list, tuple)):
        return type(value)([tensors_mapped(function, item) for item in value])
    return value


def _caller():
    """The innermost line of gnnops that is not part of how ops are called."""
    for frame, line in traceback.walk_stack(None):
        path = Path(frame.f_code.co_filename)
        if path.is_relative_to(PACKAGE) and not path.name.startswith(("_lib", "_comp", "_deriv")):
            return f"{path.relative_to(PACKAGE)}:{line}"
    return "outside gnnops"


class Card(TorchDispatchMode):
    """`copies` and `waits` count by the line that caused them. A blocking copy is both."""

    current = None

    def __init__(self):
        super().__init__()
        self.copies, self.waits, self._pinned = Counter(), Counter(), WeakSet()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs, tensors = dict(kwargs or {}), []
        tensors_mapped(tensors.append, [args, list(kwargs.values())])
        name, target = op.__name__.partition(".")[0], kwargs.get("device")
        if kwargs.pop("pin_memory", False) or name == "_pin_memory":
            out = args[0].clone() if name == "_pin_memory" else op(*args, **kwargs)
            self._pinned.add(out.untyped_storage())
            return out
        on_host = [tensor for tensor in tensors if not isinstance(tensor, OnCard)]
        from_card = len(on_host) < len(tensors)
        to_card = from_card if target is None else torch.device(target).type == "cuda"
        if not (from_card or to_card):
            return op(*args, **kwargs)

        if name in ("_to_copy", "copy_"):
            to_card = isinstance(args[0], OnCard) if name == "copy_" else to_card
            unblocked = kwargs.get("non_blocking") or args[2:] == (True,)
            self._note_copy(args[name == "copy_"], to_card, unblocked)
        else:
            self._check_devices(op, name, args, on_host, kwargs)
            _check_dtypes(op, name, args)
            if name in _WAITING or (name == "repeat_interleave" and "output_size" not in kwargs):
                self.waits[_caller()] += 1

        if target is not None:
            kwargs["device"] = torch.device("cpu")
        values = tensors_mapped(lambda t: getattr(t, "on_host", t), [args, list(kwargs.values())])
        out = self.compute(op, name, values[0], dict(zip(kwargs, values[1], strict=True)))
        written = [one.alias_info and one.alias_info.is_write for one in op._schema.returns]
        if written == [True]:
            return kwargs.get("out", args[0] if args else None)
        return tensors_mapped(OnCard, out) if to_card else out

    def compute(self, op, name, args, kwargs):
        """The op on the host, also in the forms that only a GPU has."""
        if name in ("gathered_matmul", "gathered_gram") and args[0].element_size() == 2:
            assert args[0].dtype == args[1].dtype
            return op(args[0].float(), args[1].float(), *args[2:]).to(args[0].dtype)
        if name in ("_softmax", "_log_softmax") and args[2]:  # from half to float
            return op(args[0].float(), args[1], False)
        if name.endswith("softmax_backward_data"):
            return op(*args[:3], args[1].dtype).to(args[3])
        return op(*args, **kwargs)

    def _note_copy(self, source, to_card, unblocked):
        if isinstance(source, OnCard) == to_card or not source.numel():
            return
        if to_card:
            self.copies[_caller()] += 1
        if not (to_card and unblocked and source.untyped_storage() in self._pinned):
            self.waits[_caller()] += 1

    def _check_devices(self, op, name, args, on_host, kwargs):
        if kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        if name in _INDEXING and isinstance(args[0], OnCard):  # the indices may be on the host
            for index in (index for index in args[1] if index is not None):
                self._note_copy(index, True, False)
                if index.dtype == torch.bool:
                    self.waits[_caller()] += 1
            on_host = [t for t in on_host if not any(t is index for index in args[1])]
        elif name.endswith("_like") or name.startswith("new_"):
            return
        # PyTorch's own ops take a number that is a tensor on the host.
        if any(tensor.dim() or op.namespace == "gnnops" for tensor in on_host):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {op}")


def _check_dtypes(op, name, args):
    """Refuses what the CPU has a kernel for, and CUDA has not."""
    if op.namespace == "gnnops":
        lacking = name not in KERNELS
    elif name.startswith("scatter_reduce"):
        lacking = args[0].dtype == torch.bool
    else:
        lacking = name in _PRODUCTS and not args[0].is_floating_point()
    if lacking:
        raise RuntimeError(f"CUDA has no kernel for {op} with these dtypes")


def _returning(value):
    return lambda *_, **__: value


_QUESTIONS = {
    "is_available": True,
    "is_bf16_supported": True,
    "device_count": 1,
    "current_device": 0,
    "get_device_name": "Pretend",
    "get_device_capability": (9, 0),
    "get_device_properties": SimpleNamespace(total_memory=80 << 30),
    "get_rng_state": torch.zeros(1),
    "memory_allocated": 0,
    "max_memory_allocated": 0,
    "is_current_stream_capturing": False,
    "device": nullcontext(),
    **dict.fromkeys(["init", "_lazy_init", "synchronize", "reset_peak_memory_stats"]),
    **dict.fromkeys(["manual_seed", "set_rng_state", "set_device"]),
}


@contextmanager
def plugged_in(kind=Card):
    """A context in which `cuda` is a new card of this class."""
    torch._C._set_only_lift_cpu_tensors(True)  # torch.tensor(..., device=...) is then a copy
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    answers = {name: _returning(value) for name, value in _QUESTIONS.items()}
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, **answers))
        stack.enter_context(mock.patch.dict(MISSING, cuda=None))
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        yield stack.enter_context(stack.enter_context(mock.patch.object(Card, "current", kind())))
