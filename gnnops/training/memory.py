"""The memory that training takes."""

import ctypes
import mmap
import resource
import sys
import threading
from contextlib import suppress
from pathlib import Path

import torch

_SAMPLE_SECONDS = 0.01


class Peak:
    """A context whose `bytes` are the most in use at once, above what was in use at its start.

    On a GPU, PyTorch counts its tensors. On the CPU, a thread samples what malloc has given out.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self.bytes, self._done = device, 0, threading.Event()

    def __enter__(self) -> "Peak":
        if self.device.type == "cuda":
            torch.cuda.init()
            torch.cuda.reset_peak_memory_stats(self.device)
            self._before = torch.cuda.memory_allocated(self.device)
        else:
            self._before = _in_use()
            threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._sample()

    def _watch(self) -> None:
        while not self._done.wait(_SAMPLE_SECONDS):
            self._sample()

    def _sample(self) -> None:
        on_gpu = self.device.type == "cuda"
        used = torch.cuda.max_memory_allocated(self.device) if on_gpu else _in_use()
        self.bytes = max(self.bytes, used - self._before)


def keep_freed_memory(largest: int = 2**28) -> None:
    """Has glibc reuse freed blocks up to this size, and not fetch and clear pages at every step.

    It holds for the whole process, so only a program's entry point may call it. With another C
    library it does nothing.
    """
    if (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)) is None:
        return
    trim_threshold, mmap_threshold = -1, -3
    mallopt(trim_threshold, -1)
    mallopt(mmap_threshold, 2**25)  # the most that older versions accept
    mallopt(mmap_threshold, largest)


class _Heap(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]


def _in_use() -> int:
    """Unlike the resident memory, this sees it when freed pages are used again."""
    if (ask := getattr(ctypes.CDLL(None), "mallinfo2", None)) is None:  # glibc 2.33 brought it
        return _resident()
    ask.restype, mapped, allocated = _Heap, 4, 7
    return (counts := ask().counts)[mapped] + counts[allocated]


def _resident() -> int:
    """Without /proc, the most that the process has had so far."""
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
