"""A worker has no server, and exports its metrics all the same."""

import re
import socket

import httpx2

from tests.cli.helpers import read_until, stepwell, waiting, words
from tests.server.serving import LOOPBACK
from tests.support.metrics import Scrape


def test_a_worker_serves_its_metrics_on_loopback(start):
    assert stepwell("approve", waiting()).status == 0
    worker = start("worker", "shop.py", "--metrics-port", "0")
    url = re.search(r"http://127\.0\.0\.1:\d+/metrics", read_until(worker.stderr, "(answer)"))[0]
    page = Scrape(httpx2.get(url, **LOOPBACK).text)
    assert (page.total("stepwell_runs_total"), page.total("stepwell_queue_depth")) == (1, 0)
    worker.terminate()
    assert worker.wait() == 0


def test_a_port_that_is_taken_or_not_given_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        outcome = stepwell("worker", "shop.py", "--metrics-port", str(taken.getsockname()[1]))
    assert outcome.status and "Cannot serve metrics on 127.0.0.1" in words(outcome.err)
    assert "needs --metrics-port" in words(stepwell("worker", "shop.py", "--metrics-host", "localhost").err)
