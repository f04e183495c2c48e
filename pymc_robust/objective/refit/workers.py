"""One job run on many tasks: in this process, on local cores, or on any executor."""

import os
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import closing
from functools import cached_property
from itertools import count
from queue import SimpleQueue
from typing import Any, Self
from uuid import uuid4

import cloudpickle
from pymc.sampling.parallel import _initialize_multiprocessing_context

from pymc_robust.objective.refit import remote
from pymc_robust.objective.refit.tally import check_count

DEFAULT_CORES = 4
WORTH_A_POOL_SECONDS = 5
MAX_LOSSES = 3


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
        raise ValueError("Give `cores` or `executor`, not both: an executor has its own workers.")


class Workers:
    """Runs `job(task)` for many tasks. Use it in a `with` block, and `map` as often as needed.

    Parameters
    ----------
    job
        A callable that cloudpickle can send. A worker gets it only on finding that it lacks it,
        and keeps it, with all that it has compiled. Its result must depend on the task alone.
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
        self._executor = executor
        self._pool: ProcessPoolExecutor | None = None
        self._key, self._tickets, self._sent = uuid4().hex, count(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        remote.JOBS.pop(self._key, None)
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)

    def map(
        self, tasks: Sequence[Any], title: str, sizes: Sequence[int] | None = None
    ) -> dict[int, Any]:
        """Each task's result, by position and in order. After Ctrl-C, those that had finished.

        The progress bar counts a task as its entry of `sizes`.
        """
        from rich import progress

        sizes = sizes or [1] * len(tasks)
        columns = (progress.BarColumn(), progress.MofNCompleteColumn())
        clocks = (progress.TimeElapsedColumn(), progress.TimeRemainingColumn())
        # With no thread to refresh the bar, the process is safe to fork.
        bar = progress.Progress(
            title, *columns, *clocks, auto_refresh=False, disable=not self.progressbar
        )
        results: dict[int, Any] = {}
        try:
            with bar, closing(self._finished(tasks)) as finished:
                line = bar.add_task(title, total=sum(sizes))
                for place, result in finished:
                    results[place] = result
                    bar.update(line, advance=sizes[place], refresh=True)
        except KeyboardInterrupt:
            if not results:
                raise
        return dict(sorted(results.items()))

    def _finished(self, tasks: Sequence[Any]) -> Any:
        waiting = dict(enumerate(tasks))
        # The first task compiles, and forked workers inherit that.
        for place in range(len(tasks)):
            if self._executor:
                break
            started = time.perf_counter()
            yield place, remote.run(self.job, waiting.pop(place))
            slow = place and (time.perf_counter() - started) * len(waiting) > WORTH_A_POOL_SECONDS
            cores = self.cores or (min(os.cpu_count() or 1, DEFAULT_CORES) if slow else 1)
            if min(cores, len(waiting)) > 1:
                self._start_pool(cores)
        if self._executor:
            yield from self._distributed(self._executor, waiting)

    def _start_pool(self, cores: int) -> None:
        remote.JOBS[self._key] = self.job
        context = _initialize_multiprocessing_context(None)
        ignore_interrupts = (signal.SIGINT, signal.SIG_IGN)
        self._pool = ProcessPoolExecutor(cores, context, signal.signal, ignore_interrupts)
        self._executor = self._pool

    @cached_property
    def _payload(self) -> bytes:
        return cloudpickle.dumps(self.job)

    def _distributed(self, executor: Executor, tasks: dict[int, Any]) -> Iterator[tuple[int, Any]]:
        """An executor cannot address a worker, so send one copy for each that says it has none."""
        running: dict[Future[remote.Reply], tuple[int, str | None]] = {}
        done: SimpleQueue[Future[remote.Reply]] = SimpleQueue()
        owed: set[str | None] = set()
        losses: Counter[int] = Counter()
        bounced: dict[int, str] = {}

        def submit(place: int, meant_for: str | None = None) -> None:
            payload = self._payload if meant_for else None
            arguments = (self._key, payload, tasks[place], next(self._tickets))
            future = executor.submit(remote.serve, *arguments)
            running[future] = place, meant_for
            owed.add(meant_for)
            self._sent |= bool(meant_for)
            future.add_done_callback(done.put)

        try:
            for place in tasks:
                submit(place)
            while running:
                future = done.get()
                place, meant_for = running.pop(future)
                owed.discard(meant_for)
                if future.cancelled() or future.exception():
                    # The job's own errors come in a reply, so this is a worker that was lost.
                    losses[place] += 1
                    if losses[place] == MAX_LOSSES:
                        future.result()
                    submit(place)
                elif (reply := future.result()).error:
                    raise reply.error
                elif reply.lacks_job:
                    bounced[place] = reply.worker
                else:
                    yield place, reply.result
                # The first copies wait until every worker is idle, so that each takes one.
                if self._sent or not running:
                    carriers = {w: place for place, w in bounced.items() if w not in owed}
                    for worker, place in carriers.items():
                        submit(place, worker)
                    for place in sorted(bounced.keys() - carriers.values()):
                        submit(place)
                    bounced.clear()
        finally:
            for future in running:
                future.cancel()
