"""One job run on many tasks: in this process, on local cores, or on any executor."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, ProcessPoolExecutor, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple, Self
from uuid import uuid4

import cloudpickle
from threadpoolctl import ThreadpoolController

from pymc_robust.progress import dismiss
from pymc_robust.refit.interrupts import Interrupts, listening
from pymc_robust.refit.upstream import dask_client
from pymc_robust.refusal import Refusal, check_count

DEFAULT_CORES = 4  # As many as `pm.sample` uses by default.
# Starting a pool takes up to a few seconds where processes are not forked.
WORTH_A_POOL_SECONDS = 5
# How many jobs a worker keeps, with what they have compiled. A sampler and its rule make two.
KEPT_JOBS = 3
POLL_SECONDS = 0.1  # How soon Ctrl-C is answered while other processes work.
_JOBS: dict[str, Callable[[Any], Any]] = {}
_LOCK = threading.RLock()  # PyTensor is not thread-safe, so a process runs one task at a time.


class WorkerOptions(NamedTuple):
    """The arguments that say where refits run. By default they run quietly, in this process."""

    cores: int | None = 1
    executor: Executor | None = None
    progressbar: bool = False


def check_workers(cores: Any, executor: Any) -> None:
    """Refuse bad `cores` or `executor`, before any slow work."""
    if executor is None:
        if cores is not None:
            check_count(cores, "cores")
    elif not isinstance(executor, Executor):
        raise TypeError(
            f"`executor` must be a `concurrent.futures.Executor`, but got "
            f"{type(executor).__name__}. For Dask, pass `client.get_executor()`."
        )
    elif cores is not None:
        raise Refusal("Give `cores` or `executor`, not both: an executor has its own workers.")


class Workers:
    """Runs `job(task)` for many tasks. Use it in a `with` block, and `map` as often as needed.

    Parameters
    ----------
    job
        A callable that cloudpickle can send. A worker keeps it, with all that it has compiled.
        Its result must depend on the task alone.
    cores
        How many local processes to use. By default up to four, if the work takes long enough.
    executor
        Runs the tasks instead. It is left open.
    """

    def __init__(
        self,
        job: Callable[[Any], Any],
        cores: int | None = None,
        executor: Executor | None = None,
        progressbar: bool = True,
    ) -> None:
        check_workers(cores, executor)
        self.job, self.cores, self.progressbar = job, cores, progressbar
        self._executor, self._key = executor, uuid4().hex
        self._pool: ProcessPoolExecutor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        _JOBS.pop(self._key, None)
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)

    def map(
        self, tasks: Sequence[Any], title: str, sizes: Sequence[int] | None = None
    ) -> dict[int, Any]:
        """Each task's result, by position and in order. After Ctrl-C, those that had finished.

        The progress bar counts a task as its entry of `sizes`.
        """
        from rich import progress

        dismiss()
        sizes = sizes or [1] * len(tasks)
        columns = (progress.BarColumn(), progress.MofNCompleteColumn())
        clocks = (progress.TimeElapsedColumn(), progress.TimeRemainingColumn())
        # With no thread to refresh the bar, the process is safe to fork.
        bar = progress.Progress(
            title, *columns, *clocks, auto_refresh=False, disable=not self.progressbar
        )
        results: dict[int, Any] = {}
        try:
            with (
                listening() as interrupts,
                bar,
                closing(self._finished(tasks, interrupts)) as finished,
            ):
                bar_id = bar.add_task(title, total=sum(sizes))
                for place, result in finished:
                    results[place] = result
                    bar.update(bar_id, advance=sizes[place], refresh=True)
        except KeyboardInterrupt:
            if not results:
                raise
        return dict(sorted(results.items()))

    def map_all(
        self, tasks: Sequence[Any], title: str, sizes: Sequence[int] | None = None
    ) -> list[Any]:
        """As `map`, where part of the work would give a wrong answer. Ctrl-C is raised again."""
        results = self.map(tasks, title, sizes)
        if len(results) < len(tasks):
            raise KeyboardInterrupt
        return list(results.values())

    def _finished(self, tasks: Sequence[Any], interrupts: Interrupts) -> Any:
        waiting = dict(enumerate(tasks))
        # The first task compiles, and forked workers inherit that.
        for place in range(len(tasks)):
            if self._executor:
                break
            interrupts.check()
            started = time.perf_counter()
            yield place, _run(self.job, waiting.pop(place))
            slow = place and (time.perf_counter() - started) * len(waiting) > WORTH_A_POOL_SECONDS
            cores = self.cores or (min(os.cpu_count() or 1, DEFAULT_CORES) if slow else 1)
            if min(cores, len(waiting)) > 1:
                start = (self._key, _Pickled(self.job))
                self._executor = self._pool = ProcessPoolExecutor(cores, None, _initialise, start)
        if self._executor:
            interrupts.deferred = True
            yield from self._submitted(self._executor, waiting, interrupts)

    def _submitted(self, executor: Executor, tasks: dict[int, Any], interrupts: Interrupts) -> Any:
        running = {}
        try:
            for place, task in tasks.items():
                interrupts.check()
                running[executor.submit(_serve, self._key, self._payload, task)] = place
            while running:
                interrupts.check()
                for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                    yield running.pop(future), future.result()
        finally:
            for future in running:
                future.cancel()

    @cached_property
    def _payload(self) -> Any:
        """What goes with each task. Dask moves a future's value to each worker only once."""
        if self._pool:
            return None
        payload, client = cloudpickle.dumps(self.job), dask_client(self._executor)
        return client.submit(bytes, payload, pure=False) if client else payload


@dataclass(frozen=True)
class _Pickled:
    """A job that a forked process inherits, and that any other receives by cloudpickle."""

    job: Callable[[Any], Any]

    def __call__(self, task: Any) -> Any:
        return self.job(task)

    def __reduce__(self) -> tuple[Any, ...]:
        return cloudpickle.loads, (cloudpickle.dumps(self.job),)


def _initialise(key: str, job: Callable[[Any], Any]) -> None:
    """Start a process of the local pool. Its parent handles Ctrl-C."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _JOBS[key] = job


def _serve(key: str, payload: bytes, task: Any) -> Any:
    """Run one task on a worker, which loads the job the first time that it sees it."""
    with _LOCK:
        if key not in _JOBS:
            _JOBS[key] = cloudpickle.loads(payload)
            for stale in list(_JOBS)[:-KEPT_JOBS]:
                del _JOBS[stale]
        return _run(_JOBS[key], task)


def _run(job: Callable[[Any], Any], task: Any) -> Any:
    with one_thread():
        return job(task)


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit BLAS to one thread: more would change the rounding, and so the draws."""
    with _LOCK, _thread_pools().limit(limits=1, user_api="blas"):
        yield


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
