"""Jobs in processes of their own, so that they use all cores, and one that dies harms no other."""

import itertools
import multiprocessing
import os
import pickle
import signal
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import wait
from typing import Any, NamedTuple

import torch

Job = Callable[[int, Callable[[Any], None]], Any]
"""Takes the number of its worker, and a function that sends a message to the caller."""


class Outcome(NamedTuple):
    job: int  # its position
    value: Any
    error: BaseException | None


class WorkerDied(RuntimeError):
    """A process ended without an answer."""


class _Running(NamedTuple):
    position: int
    job: Job
    worker: int
    attempt: int
    process: Any


def in_processes(
    jobs: Iterable[Job],
    workers: int,
    on_message: Callable[[Any], object] = lambda _: None,
    method: str = "fork",
) -> Iterator[Outcome]:
    """Yields each job's outcome as it ends. The workers share out PyTorch's threads.

    Jobs are drawn only as workers come free. One whose process dies is started once more. With the
    `method` "spawn", which CUDA needs, the jobs are pickled.
    """
    context: Any = multiprocessing.get_context(method)
    waiting, running = enumerate(jobs), dict[Any, _Running]()
    threads = max(torch.get_num_threads() // workers, 1)

    def start(position: int, job: Job, worker: int, attempt: int) -> None:
        ours, theirs = context.Pipe(duplex=False)
        arguments = job, worker, threads, theirs
        process = context.Process(target=_serve, args=arguments, daemon=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # they take no thread's lock
            process.start()
        theirs.close()
        running[ours] = _Running(position, job, worker, attempt, process)

    def fill() -> None:
        free = sorted(set(range(workers)) - {one.worker for one in running.values()})
        for worker, (position, job) in zip(
            free, itertools.islice(waiting, len(free)), strict=False
        ):
            start(position, job, worker, 1)

    try:
        fill()
        while running:
            pipe: Any = wait(list(running))[0]
            try:
                final, value, error = pickle.loads(pipe.recv_bytes())
            except (EOFError, OSError):
                final, value, error = True, None, WorkerDied()
            if not final:
                on_message(value)
                continue
            own = running.pop(pipe)
            own.process.join()
            pipe.close()
            if isinstance(error, WorkerDied):
                if own.attempt == 1:
                    start(*own[:3], 2)
                    continue
                cause = f"a worker died twice, last with the code {own.process.exitcode}"
                error = WorkerDied(f"{cause}; if memory ran out, use fewer jobs")
            fill()
            yield Outcome(own.position, value, error)
    finally:
        for pipe, own in running.items():
            own.process.kill()
            own.process.join()
            pipe.close()


def in_order(outcomes: Iterable[Outcome]) -> Iterator[Any]:
    """The values by their jobs' positions. An error is raised in its turn."""
    early, due = {}, 0
    for outcome in outcomes:
        early[outcome.job] = outcome
        while due in early:
            if (own := early.pop(due)).error is not None:
                raise own.error
            yield own.value
            due += 1


def _serve(job: Job, worker: int, threads: int, pipe: Any) -> None:
    """A thread waits for the caller's process, so that no worker outlives it."""

    def send(final: bool, value: Any, error: BaseException | None = None) -> None:
        pipe.send_bytes(pickle.dumps((final, value, error)))  # by value, unlike `send`'s tensors

    def work() -> None:
        try:
            torch.set_num_threads(threads)
            send(True, job(worker, lambda message: send(False, message)))
        except BaseException as error:
            send(True, None, _portable(error))
        finally:
            os._exit(0)

    def watch() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the caller stops its workers
    # OpenMP's pool for the forking thread does not survive the fork, but a new thread gets its own.
    main, aside = (work, watch) if threads == 1 else (watch, work)
    threading.Thread(target=aside, daemon=True).start()
    main()


def _portable(error: BaseException) -> BaseException:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
