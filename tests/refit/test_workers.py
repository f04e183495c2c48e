"""The refit engine's workers: local processes, any executor, and a real Dask cluster."""

import os
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from distributed import Client, Future

import pymc_robust as pmr
from pymc_robust.refit.failures import count_failures
from pymc_robust.refit.workers import Workers
from tests.families import FAMILIES


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(host="127.0.0.1", **options) as client:
        client.run(lambda: bool(pmr.__name__))
        yield client


def test_a_seed_gives_the_same_draws_whatever_the_workers(fan, client):
    def run(seed=1, **workers):
        given = {"model": fan[0], "random_seed": seed, "progressbar": False}
        return pmr.sample_bootstrap(210, **given, **workers).posterior["b"]

    alone = run(cores=1)
    assert np.isfinite(alone).all()
    with ThreadPoolExecutor(2) as threads:
        for workers in ({"cores": 2}, {"executor": threads}, {"executor": client.get_executor()}):
            xr.testing.assert_identical(run(**workers), alone)
    assert not np.isin(run(2, cores=1), alone).any()


def test_the_job_goes_to_each_worker_once(client, tmp_path):
    def arrive():
        with (tmp_path / "arrivals").open("a") as file:
            print(os.getpid(), file=file)
        return lambda task: (time.sleep(0.05), os.getpid())[1]

    class Job:
        def __reduce__(self):
            return arrive, ()

    executor, sent = client.get_executor(), []
    submit = executor.submit
    executor.submit = lambda *arguments: (sent.append(arguments[2]), submit(*arguments))[1]
    with Workers(Job(), executor=executor, progressbar=False) as workers:
        used = {pid for _ in range(2) for pid in workers.map(range(30), "").values()}
    assert Counter(map(int, (tmp_path / "arrivals").read_text().split())) == dict.fromkeys(used, 1)
    assert len(used) == 2
    assert {type(payload) for payload in sent} == {Future}


def test_a_dask_worker_that_dies_loses_no_draw(fan, client, tmp_path):
    mark, executor = tmp_path / "died", client.get_executor()
    submit = executor.submit

    def fatal(serve, *arguments):
        reply = serve(*arguments)
        with (tmp_path / "done").open("a") as file:
            file.write("x")
        if len(Path(file.name).read_text()) >= 3 and not mark.exists():
            mark.write_text(str(os.getpid()))
            os._exit(1)
        return reply

    executor.submit = lambda *arguments: submit(fatal, *arguments)
    given = {"model": fan[0], "random_seed": 1, "progressbar": False}
    survived = pmr.sample_bootstrap(400, executor=executor, **given)
    assert int(mark.read_text()) not in client.run(os.getpid).values()
    xr.testing.assert_equal(survived, pmr.sample_bootstrap(400, cores=1, **given))


@pytest.mark.parametrize("cores", [1, 2])
def test_a_jobs_own_error_is_raised(cores):
    with Workers(lambda x: 1 / x, cores, progressbar=False) as w, pytest.raises(ZeroDivisionError):
        w.map([2, 1, 0, 3], "")


class Finalised:
    """Python drops an exception that is raised in a finaliser."""

    def __del__(self):
        signal.raise_signal(signal.SIGINT)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(("cores", "dropped"), [(1, False), (1, True), (2, False)])
def test_ctrl_c_returns_what_has_finished(cores, dropped):
    parent = os.getpid()

    def job(task):
        time.sleep(0.02)
        if task == 10:
            Finalised() if dropped else os.kill(parent, signal.SIGINT)
        return task**2

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with Workers(job, cores, progressbar=False) as workers:
            finished = workers.map(range(500), "")
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    assert 0 < len(finished) < 500
    assert finished == {task: task**2 for task in finished}


def test_the_progress_bar_counts_draws(capsys):
    with Workers(abs, 1) as workers:
        workers.map([1, 2], "Draws", [25, 10])
    assert "35/35" in capsys.readouterr().out


def test_failures_are_counted_and_past_a_tenth_raise():
    with pytest.warns(UserWarning, match=r"1 of 10 bags failed.*diverged \(1\)"):
        counts = count_failures(["diverged", *[None] * 9], [3, 2, *[1] * 8], 10, "bags", "")
    assert (counts["refits_failed"], counts["refits_retried"]) == (1, 2)
    with pytest.raises(pmr.Refusal, match=r"2 of 10 bags failed.*limit is 10%"):
        count_failures(["diverged"] * 2 + [None] * 8, [3] * 10, 10, "bags", "")


def test_bad_workers_are_refused(client):
    with pytest.raises(TypeError, match="client.get_executor"):
        Workers(abs, executor=client)
    with pytest.raises(pmr.Refusal, match="not both"):
        Workers(abs, 2, client.get_executor())
    with pytest.raises(pmr.Refusal, match="`cores` must be at least 1"):
        Workers(abs, 0)


@pytest.mark.slow
def test_a_model_with_a_loop_gives_the_same_draws_on_any_number_of_cores():
    given = {"model": FAMILIES["recursion"](), "random_seed": 1, "progressbar": False}
    alone, both = (pmr.sample_bootstrap(200, cores=cores, **given).posterior for cores in (1, 2))
    xr.testing.assert_equal(alone, both)
