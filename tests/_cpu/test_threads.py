import threading

import pytest
import torch

from lightning_gnn._cpu import openmp
from lightning_gnn._cpu.threads import run_in_parallel


@pytest.fixture(autouse=True, params=["openmp", "pool"])
def three_threads(request, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    if request.param == "pool":
        monkeypatch.setattr(openmp, "available", lambda: False)


def test_jobs_run_once_and_their_errors_arrive():
    done = []
    run_in_parallel([lambda i=i: done.append(i) for i in range(7)])
    assert sorted(done) == list(range(7))
    with pytest.raises(ZeroDivisionError):
        run_in_parallel([lambda: None, lambda: 1 / 0, lambda: None])


def test_jobs_run_at_the_same_time():
    """Run one after the other, the first would wait in vain and break the barrier."""
    barrier = threading.Barrier(2, timeout=30)
    run_in_parallel([barrier.wait, barrier.wait])
