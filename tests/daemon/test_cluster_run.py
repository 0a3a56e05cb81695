"""bench/cluster's short run: HAProxy, two droverd, Patroni and etcd."""

import json
import os
import sys

import pytest

from harness import ROOT, run
from suite.cluster.clients import CONNECTING, LISTENING, LONG_LIVED

WRITERS = LONG_LIVED + CONNECTING


@pytest.mark.timeout(600)
def test_clients_lose_nothing_but_open_transactions():
    command = [sys.executable, ROOT / "bench/cluster", "--short", "--json"]
    installation = {name: value for name, value in os.environ.items() if name == "DROVER_PG_BINDIR"}
    result = json.loads(run(command, env=installation, timeout=580))
    assert result["cancels"]["droverd"] == 10
    rows = {row["event"]: row for row in result["rows"] if row["pooler"] == "droverd"}
    assert all(row["commits"] and not row["missed_notifications"] for row in rows.values())
    assert rows["upgrade"]["reasons"] == {}
    # A request can cross the end of its connection, once for each client and each droverd.
    restart = rows["rolling restart"]
    assert restart["failed_logins"] + restart["lost_transactions"] <= 2 * WRITERS, restart
    for row in (rows["switchover"], rows["frozen leader"]):
        assert (row["failed_logins"], row["idle_clients_cut"]) == (0, 0), row
        assert row["lost_transactions"] <= WRITERS, row
        assert row["listeners_cut"] >= LISTENING, "the event has not happened"
