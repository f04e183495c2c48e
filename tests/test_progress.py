"""Slow work says that it is running, and leaves no thread behind."""

import threading
import time

import pytest

import pymc_robust as pmr
from pymc_robust import progress
from pymc_robust.engine import stretch_route
from pymc_robust.refit.workers import Workers


@pytest.mark.parametrize("progressbar", [True, False])
@pytest.mark.parametrize(("method", "title"), [("adjust", "Adjusting"), ("diagnose", "Diagnosing")])
def test_slow_work_is_shown_in_a_terminal(method, title, progressbar, fan, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "PATIENCE", 0)
    monkeypatch.setattr(progress, "REFRESH", 0.01)
    monkeypatch.setattr(stretch_route, "check_stretch", lambda *_: time.sleep(0.5))
    getattr(pmr, method)(fan[1], model=fan[0], progressbar=progressbar)
    assert (f"{title}: " in capsys.readouterr().out) == progressbar


def test_quick_work_shows_nothing_and_no_thread_is_left_to_fork(capsys):
    before = set(threading.enumerate())
    with (
        progress.working("Quick"),
        Workers(lambda _: set(threading.enumerate()), 1, None, False) as own,
    ):
        assert own.map([0], "")[0] <= before
    assert "Quick" not in capsys.readouterr().out
