"""Sharing each batch among the processes that `torchrun` starts. Alone, all of it does nothing."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from gnnops.nn import BatchNorm
from gnnops.nn.collective import summed
from gnnops.training.splits import deal

T = TypeVar("T")
# The others wait while the first process downloads, or fits a graph kernel. NCCL's default is ten
# minutes. A process that dies does not keep them waiting, since torchrun then stops them all.
_PATIENCE = timedelta(hours=24)
_ALONE = ContextVar("alone", default=False)


def _is_shared() -> bool:
    return dist.is_initialized() and not _ALONE.get()


@contextmanager
def alone(wanted: bool = True) -> Iterator[None]:
    """Within it, this process acts as if there were no others."""
    token = _ALONE.set(wanted or _ALONE.get())
    try:
        yield
    finally:
        _ALONE.reset(token)


def processes() -> int:
    return dist.get_world_size() if _is_shared() else 1


def rank() -> int:
    return dist.get_rank() if _is_shared() else 0


def is_leader() -> bool:
    return rank() == 0


def _is_launched() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


def own_device(device: torch.device) -> torch.device:
    """Under `torchrun`, each process takes the GPU of its local rank."""
    if device.type != "cuda" or not _is_launched():
        return device
    if (index := int(os.environ["LOCAL_RANK"])) >= (count := torch.cuda.device_count()):
        raise ValueError(f"torchrun started more processes here than the {count} GPU(s)")
    return torch.device("cuda", index)


@contextmanager
def joined(device: torch.device) -> Iterator[torch.device]:
    """Joins the other processes of `torchrun`, if any, and yields this one's own device."""
    if not _is_launched():
        yield device
        return
    if device.type == "cuda":
        torch.cuda.set_device(device := own_device(device))
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    try:
        yield device
    finally:
        dist.destroy_process_group()


def from_leader(work: Callable[[], T]) -> T:
    """What `work` returns or raises in the first process, which alone touches the disk."""
    if processes() == 1:
        return work()
    outcome: list[Any] = [None, None]
    if is_leader():
        try:
            outcome[0] = work()
        except (OSError, ValueError, ModuleNotFoundError) as error:
            outcome[1] = error
    dist.broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]


def from_all(own: T) -> list[T]:
    found: list[Any] = [None] * processes()
    dist.all_gather_object(found, own)
    return found


def in_turn(work: Callable[[], T]) -> T:
    """Each process's own `work`, the first process's before the others', as it may download."""
    found: list[T] = []
    from_leader(lambda: found.append(work()))
    return found[0] if found else work()


def own_share(costs: Tensor) -> Tensor:
    """The positions that fall to this process, if items are dealt out by their costs."""
    if processes() == 1:
        return torch.arange(len(costs))
    return (deal(costs, processes()) == rank()).nonzero().flatten()


def total(x: Tensor) -> Tensor:
    return summed(x) if processes() > 1 else x


def gathered(rows: Tensor, share: Tensor, count: int) -> Tensor:
    """All `count` rows, from each process's own. Every process then finds the whole batch's loss.

    Backward adds up the processes' equal gradients, and DistributedDataParallel's mean undoes that.
    """
    if processes() == 1:
        return rows
    return summed(rows.new_zeros(count, *rows.shape[1:]).index_copy(0, share.to(rows.device), rows))


@contextmanager
def parallel(module: nn.Module) -> Iterator[nn.Module]:
    """`module` under DistributedDataParallel, normalising by the statistics of the whole batch."""
    if processes() == 1:
        yield module
        return
    norms = [one for one in module.modules() if isinstance(one, BatchNorm)]
    for norm in norms:
        norm.synchronised = True
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # torch 2.11 lacks the option's new name
            wrapped = nn.parallel.DistributedDataParallel(module, broadcast_buffers=False)
        yield wrapped
    finally:
        for norm in norms:
            norm.synchronised = False


def merge_flags(model: nn.Module) -> None:
    """A bool buffer records what training has seen, so it holds if it does in any process."""
    for buffer in model.buffers() if processes() > 1 else ():
        if buffer.dtype == torch.bool:
            buffer.copy_(summed(buffer.int()))
