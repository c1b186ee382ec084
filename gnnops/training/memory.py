"""The memory that training takes."""

import ctypes
import mmap
import threading
from pathlib import Path

import torch

_SAMPLE_SECONDS = 0.01


class Peak:
    """A context whose `bytes` are the most in use at once, above what was in use at its start.

    On a GPU, PyTorch counts its tensors. On the CPU, a thread samples the resident memory.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self.bytes, self._done = device, 0, threading.Event()

    def __enter__(self) -> "Peak":
        if self.device.type == "cuda":
            torch.cuda.init()
            torch.cuda.reset_peak_memory_stats(self.device)
            self._before = torch.cuda.memory_allocated(self.device)
        else:
            ctypes.CDLL(None).malloc_trim(0)  # or what earlier work freed would be reused unseen
            self._before = _resident()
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
        used = torch.cuda.max_memory_allocated(self.device) if on_gpu else _resident()
        self.bytes = max(self.bytes, used - self._before)


def keep_freed_memory(largest: int = 2**28) -> None:
    """Has glibc reuse freed blocks up to this size, and not fetch and clear pages at every step.

    It holds for the whole process, so only a program's entry point may call it.
    """
    trim_threshold, mmap_threshold, mallopt = -1, -3, ctypes.CDLL(None).mallopt
    mallopt(trim_threshold, -1)
    mallopt(mmap_threshold, 2**25)  # the most that older versions accept
    mallopt(mmap_threshold, largest)


def _resident() -> int:
    """Without the pages of libraries, which only the first user of each would pay for."""
    _, resident, shared = Path("/proc/self/statm").read_text().split()[:3]
    return (int(resident) - int(shared)) * mmap.PAGESIZE
