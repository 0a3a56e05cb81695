"""What pg_stat_activity calls an idle backend."""

import pytest
from observe import eventually


def name_of(postgres, pid):
    return postgres.ask(f"select application_name from pg_stat_activity where pid = {pid}")


@pytest.mark.parametrize("mode", ["session", "transaction"])
@pytest.mark.parametrize("busy_elsewhere", [False, True])
def test_a_backend_loses_the_name_of_a_client_that_has_left(drover, postgres, mode, busy_elsewhere):
    server = drover(num_init_children=1, max_pool=2, num_workers=1)
    named = {"application_name": "billing", "work_mem": "7MB"}
    client = server.connect(startup=named)
    pid = client.backend_pid()
    client.terminate()
    other = server.connect("other") if busy_elsewhere else server.dial()
    if not busy_elsewhere:
        other.close()
    eventually(lambda: name_of(postgres, pid), [("",)])
    other.close()
    again = server.connect(startup=named)
    sql = (
        "select pg_backend_pid(), current_setting('application_name'), current_setting('work_mem')"
    )
    assert again.rows(sql) == [(str(pid), "billing", "7MB")]


def test_a_backend_keeps_the_name_of_a_client_that_is_still_there(drover, postgres):
    server = drover(pool_mode="transaction", num_workers=1)
    stays, leaves = (server.connect(startup={"application_name": name}) for name in "ab")
    stays.rows("begin")
    kept, lost = stays.backend_pid(), leaves.backend_pid()
    leaves.rows("begin")
    stays.rows("commit")
    leaves.rows("commit")
    leaves.terminate()
    eventually(lambda: name_of(postgres, lost), [("",)])
    assert name_of(postgres, kept) == [("a",)]
    server.connect()  # so that the pool is still in use
    stays.terminate()
    eventually(lambda: name_of(postgres, kept), [("",)])
