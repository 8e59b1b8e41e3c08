"""Failures of a Dask cluster on loopback end in a `FomaxentError`."""

import io
import logging
import os
import subprocess
import sys
import time

import pytest

from fomaxent.core import parallel
from fomaxent.core.errors import InputError, IntractableError
from fomaxent.core.options import Options

distributed = pytest.importorskip("distributed")

# A scheduler and a worker in one process. It prints its address, and exits when its standard input is closed.
CLUSTER_SCRIPT = """
import sys, distributed
if sys.argv[1] == "missing":
    sys.modules["fomaxent"] = None
cluster = distributed.LocalCluster(
    host="127.0.0.1", protocol="tcp://", processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None,
    scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
)
print(cluster.scheduler_address, flush=True)
sys.stdin.read()
"""


@pytest.fixture
def cluster(request):
    command = [sys.executable, "-c", CLUSTER_SCRIPT, getattr(request, "param", "installed")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Options(scheduler=process.stdout.readline().strip())
        process.kill()


@pytest.mark.parametrize("cluster", ["missing"], indirect=True)
def test_a_cluster_without_fomaxent_is_an_input_error(cluster):
    with pytest.raises(InputError, match="cannot import fomaxent"), parallel.open_pool(cluster):
        pass


def test_losing_the_scheduler_is_a_refusal_with_no_logged_traceback(cluster, monkeypatch):
    log = io.StringIO()
    monkeypatch.setattr(logging.getLogger("distributed"), "handlers", [logging.StreamHandler(log)])
    with pytest.raises(IntractableError, match="lost its scheduler"), parallel.open_pool(cluster) as pool:
        list(pool.map(os._exit, [1, 1]))
    assert log.getvalue() == ""


def test_losing_the_only_worker_is_a_refusal(cluster, monkeypatch):
    def close_worker(_):
        worker = distributed.get_worker()
        worker.loop.add_callback(worker.close, executor_wait=False)
        time.sleep(60)

    monkeypatch.setattr("fomaxent.core.cluster._WORKER_WAIT_SECONDS", 0.1)
    with pytest.raises(IntractableError, match="no workers"), parallel.open_pool(cluster) as pool:
        list(pool.map(close_worker, [0]))
