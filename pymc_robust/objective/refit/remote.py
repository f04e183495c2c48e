"""A worker's side of a run: it keeps the job, so that a task is only a few numbers."""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple
from uuid import uuid4

import cloudpickle
from threadpoolctl import ThreadpoolController

KEPT_JOBS = 3
JOBS: dict[str, Callable[[Any], Any]] = {}
# PyTensor is not thread-safe, so a process runs one task at a time.
_TURN = threading.RLock()
_HOST = uuid4().hex


class Reply(NamedTuple):
    """What a worker sends back: a result, the job's own error, or that it lacks the job."""

    worker: str
    lacks_job: bool = False
    result: Any = None
    error: Exception | None = None


def serve(key: str, payload: bytes | None, task: Any, ticket: int) -> Reply:
    """Run one task. The ticket differs on every call, so no executor reuses an earlier reply."""
    worker = f"{_HOST}-{os.getpid()}"
    with _TURN:
        try:
            if key not in JOBS:
                if payload is None:
                    return Reply(worker, lacks_job=True)
                JOBS[key] = cloudpickle.loads(payload)
                for stale in list(JOBS)[:-KEPT_JOBS]:
                    del JOBS[stale]
            return Reply(worker, result=run(JOBS[key], task))
        except Exception as error:
            return Reply(worker, error=error)


def run(job: Callable[[Any], Any], task: Any) -> Any:
    """Run a task on one BLAS thread: more would change the rounding, and so the draws."""
    with _TURN, _thread_pools().limit(limits=1, user_api="blas"):
        return job(task)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
