"""droverd in PgBouncer's place: its command line, log and signals, and CloudNativePG's files."""

import os
import pwd
import re
import signal
import socket
import subprocess
from concurrent import futures
from pathlib import Path

import pytest
import wire
from bouncers import IniDrover, PgBouncer, route
from client import Closed, connect
from logins import PASSWORD, SCRAM, verifier
from observe import wait_until_read
from operator_tools import table, wait_for_row

from harness import Process, TempDir, droverd_binary, free_port, is_listening, wait_for
from harness.process import hand_over

LOG_LINE = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3} \S+ \[\d+\] [A-Z]+ \S.*")


@pytest.fixture
def server(postgres):
    databases = {"app": route(postgres), "by_turns": route(postgres, "pool_mode=transaction")}
    with IniDrover(databases, logfile="pgbouncer.log") as server:
        yield server


@pytest.fixture
def home():
    with TempDir("ini") as directory:
        yield directory.path


def droverd(home, *words):
    command = [droverd_binary(), *words]
    return subprocess.run(
        command, cwd=home, capture_output=True, text=True, timeout=60, check=False
    )


def write_files(home, postgres, more=""):
    port = free_port()
    (home / "users").write_text('"app" ""\n')
    (home / "etc").mkdir(exist_ok=True)
    (home / "etc/pgbouncer.ini").write_text(
        f"[databases]\napp = {route(postgres)}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
        f"listen_port = {port}\nunix_socket_dir = {home}\n"
        f"auth_type = trust\nauth_file = users\n{more}"
    )
    return port


def is_closed(client):
    try:
        client.rows("select 1")
    except (wire.ServerError, Closed, ConnectionError):
        return True
    return False


def test_sigterm_waits_for_the_clients(server):
    client = server.connect()
    server.signal(signal.SIGTERM)
    wait_for(lambda: not is_listening(server.port), "the port to close")
    assert client.value("select 1") == client.value("select 2 - 1")
    client.terminate()
    assert server.process.wait_until_gone(30) == 0


def test_sigint_waits_until_each_server_is_released(server):
    idle, busy = server.connect(database="by_turns"), server.connect(database="by_turns")
    session = server.connect()
    for client, sql in ((session, "select 1"), (idle, "select 1"), (busy, "begin")):
        client.rows(sql)
    server.signal(signal.SIGINT)
    idle.read_to_end()
    assert busy.value("select 1") == "1"
    busy.rows("commit")
    busy.read_to_end()
    assert session.value("select 1") == "1"
    session.terminate()
    assert server.process.wait_until_gone(30) == 0


def test_sigint_drops_those_who_wait_for_the_end_of_a_pause(server):
    client, console = server.connect(database="by_turns"), server.console()
    console.rows("pause")
    client.send(wire.query("select 1"))
    login = server.begin_login("other")
    wait_until_read(client)
    wait_until_read(login)
    assert server.stop(signal.SIGINT) == 0
    assert client.read_to_end().sqlstates == login.read_to_end().sqlstates == ["57P01"]


@pytest.mark.parametrize("first", [signal.SIGTERM, signal.SIGINT])
def test_a_second_signal_waits_for_nothing(server, first):
    client = server.connect()
    client.rows("begin")
    server.signal(first)
    wait_for(lambda: not is_listening(server.port), "the port to close")
    assert server.stop(first) == 0
    assert is_closed(client)


def test_sigusr1_pauses_and_sigusr2_resumes(server):
    console, client = server.console(), server.connect(database="by_turns")
    before = set(server.pids())
    server.signal(signal.SIGUSR1)
    wait_for(lambda: ("paused", "yes") in console.rows("show state"), "the pause")
    client.send(wire.query("select 1"))
    wait_for(lambda: "1" in [row["cl_waiting"] for row in table(console, "show pools")], "a wait")
    server.signal(signal.SIGUSR2)
    assert client.read_until().rows == [("1",)]
    assert set(server.pids()) == before


def test_the_log_has_pgbouncers_form_and_sighup_opens_it_anew(server):
    log, rotated = server.path / "pgbouncer.log", server.path / "rotated.log"
    server.connect(startup={"application_name": "first"}).terminate()
    log.rename(rotated)
    assert server.control("reload").returncode == 0
    server.connect("other").terminate()
    wait_for(lambda: "user=other" in log.read_text(), "the login in the new file")
    assert "user=app" in rotated.read_text()
    assert "user=other" not in rotated.read_text()
    lines = server.log().splitlines() + rotated.read_text().splitlines()
    assert [line for line in lines if not LOG_LINE.fullmatch(line)] == []


def test_an_upgrade_keeps_the_clients_and_the_signals(server):
    client, old = server.connect(database="by_turns"), server.pid
    assert server.control("upgrade").returncode == 0
    assert server.pid != old
    assert client.value("select 1") == "1"
    assert "by_turns" in server.control("status").stdout
    server.stop(signal.SIGINT)
    assert is_closed(client)


def test_a_reload_changes_the_mode_but_not_the_port(server, postgres):
    console = server.console()
    port = server.port
    server.rewrite({"app": route(postgres)}, pool_mode="statement", listen_port=free_port())
    console.rows("reload")
    assert "listen_port needs a restart" in server.log()
    config = {row["key"]: row["value"] for row in table(console, "show config")}
    assert (config["pool_mode"], config["listen_port"]) == ("statement", str(port))
    with pytest.raises(wire.ServerError, match="transaction blocks"):
        server.connect().rows("begin")


def test_client_idle_timeout_spares_sessions_and_transactions(server):
    session = server.connect()
    in_transaction, idle = server.connect(database="by_turns"), server.connect(database="by_turns")
    session.rows("select 1")
    in_transaction.rows("begin")
    idle.rows("select 1")
    server.console().send(wire.query("set client_idle_timeout = '0.3'"))
    assert "client_idle_timeout" in idle.read_to_end().of("E")[0].fields["M"]
    assert session.value("select 1") == in_transaction.value("select 1") == "1"


def test_a_users_client_idle_timeout_counts_under_a_forced_user(postgres):
    databases, users = {"app": route(postgres, "user=app")}, {"other": "client_idle_timeout=1"}
    with IniDrover(databases, users) as server:
        spared, idle = server.connect(), server.connect("other")
        assert idle.read_to_end().kinds == "E"
        assert spared.value("select 1") == "1"


@pytest.mark.parametrize("pooler", [IniDrover, PgBouncer])
def test_query_wait_timeout_ends_the_client(postgres, pooler):
    with pooler({"app": route(postgres, "pool_size=1")}) as server:
        holder, waiter = server.connect(), server.connect()
        holder.rows("select 1")
        server.console().rows("set query_wait_timeout = '0.2'")
        (error,) = waiter.send(wire.query("select 1")).read_to_end()
        assert error.fields["S"] == "FATAL"
        assert "query_wait_timeout" in error.fields["M"]


@pytest.mark.parametrize("pooler", [IniDrover, PgBouncer])
@pytest.mark.parametrize("lookup", [{}, {"auth_user": "postgres"}], ids=["file", "auth_query"])
def test_who_waits_for_a_server_that_refuses_connections(home, postgres, pooler, lookup):
    def ask():
        with server.begin_login() as client:
            return client.finish_login().value("select 1")

    def is_refused():
        later = threads.submit(ask)
        return futures.wait([later], 0.5).done and later.exception()

    def has_lost_its_servers():
        on_socket = "client_port = -1 and pid <> pg_backend_pid()"
        ended = postgres.ask(
            f"select pg_terminate_backend(pid) from pg_stat_activity where {on_socket}"
        )
        with server.console() as console:
            return not ended and not console.rows("show servers")

    hand_over(home)
    link, databases = home / "late", {"app": f"host={home}/late port={postgres.port}"}
    settings = {"server_login_retry": 1, "pool_mode": "transaction"} | lookup
    files = {"userlist.txt": '"postgres" ""\n'} if lookup else {}
    with (
        futures.ThreadPoolExecutor() as threads,
        pooler(databases, files=files, **settings) as server,
    ):
        at_boot = [threads.submit(ask)]
        assert not futures.wait(at_boot, 0.3).done
        at_boot += [] if lookup else [threads.submit(ask)]
        assert not futures.wait(at_boot, 0.3).done
        link.symlink_to(postgres.path)
        assert {each.result() for each in at_boot} == {"1"}

        link.unlink()
        wait_for(has_lost_its_servers, "the servers to be closed")
        first = threads.submit(ask)
        assert not futures.wait([first], 0.3).done
        wait_for(is_refused, "a later client to be refused")
        link.symlink_to(postgres.path)
        assert first.result() == "1"


def test_server_reset_query_always_forgets_all_but_statements_and_tracked_parameters(postgres):
    left = """select current_setting('work_mem'), current_setting('my.tenant', true), current_user,
        current_setting('TimeZone'), current_setting('lock_timeout'), to_regclass('pg_temp.t'),
        (select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid())"""
    settings = {"pool_mode": "transaction", "default_pool_size": 1, "server_reset_query_always": 1}
    databases = {"app": route(postgres), "kept": route(postgres, "pool_mode=session")}
    with IniDrover(databases, **settings) as server:
        client = server.connect("postgres", startup={"lock_timeout": "7s"})
        client.exchange(wire.parse("select 1", "one") + wire.SYNC).check()
        client.rows("set timezone = 'Asia/Tokyo'")
        for sql in (
            "set work_mem = '9MB'; set lock_timeout = 1000",
            "select set_config('my.tenant', '7', false)",
            "select set_config('my.' || 'tenant', '7', false)",
            "set role other",
            "create temp table t (); select pg_advisory_lock(5)",
            "select setseed(0); set work_mem = '9MB'",
        ):
            client.rows(sql)
            ((memory, tenant, *rest),) = client.rows(left)
            assert (memory, tenant or None) == ("4MB", None), sql
            assert rest == ["postgres", "Asia/Tokyo", "7s", None, "0"], sql
            assert client.exchange(wire.run("one") + wire.SYNC).check().rows == [("1",)]
            assert server.value("select 1", "postgres") == "1"
        session = server.connect(database="kept")
        session.rows("set work_mem = '9MB'")
        assert session.value("show work_mem") == "9MB"


def test_a_sighup_that_comes_with_a_set_is_not_lost(server, postgres):
    console, watcher = server.console(), server.console()
    server.rewrite({"new": route(postgres)}, logfile="pgbouncer.log")
    status = Path(f"/proc/{server.pid}/status")
    os.kill(server.pid, signal.SIGSTOP)
    try:
        wait_for(lambda: "(stopped)" in status.read_text(), "the supervisor to stop")
        console.send(wire.query("set max_client_conn = 7"))
        wait_for(lambda: re.search(r"ShdPnd:\t0*[1-9a-f]", status.read_text()), "the SET's signal")
        os.kill(server.pid, signal.SIGHUP)
    finally:
        os.kill(server.pid, signal.SIGCONT)
    console.read_until().check()
    wait_for_row(watcher, "show databases", name="new")


def test_server_lifetime_0_is_one_use_and_the_reset_query_is_one_string(postgres):
    databases = {"app": route(postgres, "server_lifetime=3600"), "once": route(postgres)}
    reset = "select set_config('my.mark', 'a;b', false);"
    with IniDrover(
        databases, server_lifetime=0, server_reset_query=reset, default_pool_size=1
    ) as server:
        pids = [server.value("select pg_backend_pid()", database="once") for _ in range(3)]
        assert len(set(pids)) == 3
        server.value("select 1")
        assert server.value("select current_setting('my.mark')") == "a;b"


@pytest.mark.parametrize("pool_mode", ["session", "transaction"])
def test_a_check_finds_a_dead_server_connection_before_the_client_does(tap, pool_mode):
    with IniDrover({"app": route(tap)}, pool_mode=pool_mode, default_pool_size=1) as server:
        console, empty = server.console(), wire.query("")
        first = server.value("select pg_backend_pid()")
        console.rows("set server_check_delay = 3600")
        tap.writes.clear()
        assert server.value("select pg_backend_pid()") == first
        assert empty not in tap.writes
        console.rows("set server_check_delay = 0")
        assert server.value("select pg_backend_pid()") == first
        assert empty in tap.writes
        dying = (
            f"select pg_terminate_backend({first}), pg_sleep(60) where pg_backend_pid() = {first}"
        )
        console.rows(f"set server_check_query = '{dying}'")
        assert server.value("select pg_backend_pid()") != first


def test_d_detaches_with_a_pidfile_and_a_log_and_becomes_the_user(home, postgres):
    port = write_files(home, postgres)
    refused = droverd(home, "-d", "etc/pgbouncer.ini")
    assert refused.returncode == 1
    assert "needs a pidfile" in refused.stderr
    assert "needs a logfile" in refused.stderr

    port = write_files(
        home, postgres, "pidfile = pid\nlogfile = log\npkt_buf = 8192\nstats_users = app\n"
    )
    hand_over(home)
    account = pwd.getpwuid(home.stat().st_uid)
    started = droverd(home, "-q", "-v", "-u", account.pw_name, "-d", "etc/pgbouncer.ini")
    assert (started.returncode, started.stderr) == (0, "")
    try:
        with connect(port, database="pgbouncer") as console:
            assert ("verbose", "1") in [row[:2] for row in console.rows("show config")]
        pid = int((home / "pid").read_text().strip("\0\n"))
        assert os.stat(f"/proc/{pid}/task").st_uid == (home / "log").stat().st_uid == account.pw_uid
        assert " WARNING " in (home / "log").read_text()

    finally:
        assert droverd(home, "etc/pgbouncer.ini", "stop", "-m", "fast").returncode == 0
    assert not is_listening(port)


def test_check_and_the_other_options(home, postgres):
    write_files(home, postgres, "sbuf_loopcnt = 9\n")
    for words in (["--check", "etc/pgbouncer.ini"], ["--check", "-f", "etc/pgbouncer.ini"]):
        done = droverd(home, *words)
        assert done.returncode == 0
        assert done.stdout.endswith("is valid, with 1 warning\n")
        assert "pgbouncer.ini:9: sbuf_loopcnt is ignored" in done.stderr
    overrides = [
        "-c",
        "listen_port=1",
        "-c",
        "pidfile=",
        "-c",
        "num_workers=2",
        "-c",
        "pool_size=2",
    ]
    assert droverd(home, *overrides, "--check", "etc/pgbouncer.ini").returncode == 0
    assert droverd(home, "-V", "etc/pgbouncer.ini").stdout.startswith("droverd ")
    assert "upgrade" in droverd(home, "-R", "-d", "etc/pgbouncer.ini").stderr
    write_files(home, postgres, "auth_type = pam\n")
    done = droverd(home, "etc/pgbouncer.ini")
    assert done.returncode == 1
    assert "auth_type = pam is not supported" in done.stderr


def test_two_share_a_port_and_a_socket_may_be_abstract(postgres):
    name = f"@drover-test-{os.getpid()}"
    with IniDrover({"app": route(postgres)}, so_reuseport=1) as first:
        shared = {"so_reuseport": 1, "listen_port": first.port, "unix_socket_dir": name}
        second = IniDrover({"app": route(postgres, "user=other")}, start=False, **shared)
        second.settings["port"] = first.port
        second.start()
        with second:
            users = set()
            wait_for(lambda: users.add(first.value("select user")) or len(users) == 2, "both")
            with socket.socket(socket.AF_UNIX) as raw:
                raw.connect(f"\0{name[1:]}/.s.PGSQL.{first.port}")
                raw.sendall(wire.SSL_REQUEST)
                assert raw.recv(1) == b"N"


CNPG_INI = """
[databases]
* = host=localhost port={server_port}

[pgbouncer]
pool_mode = transaction
auth_user = cnpg_pooler_pgbouncer
auth_query = SELECT usename, passwd FROM public.user_search($1)
auth_dbname = postgres

admin_users = pgbouncer
auth_hba_file = {home}/pg_hba.conf
auth_type = hba
client_tls_ca_file = {identity.ca}
client_tls_cert_file = {identity.cert}
client_tls_key_file = {identity.key}
client_tls_sslmode = prefer
ignore_startup_parameters = extra_float_digits,options
listen_addr = 127.0.0.1
listen_port = {port}
log_stats = 0
server_tls_ca_file = {identity.ca}
server_tls_cert_file = {own.cert}
server_tls_key_file = {own.key}
server_tls_sslmode = verify-ca
unix_socket_dir = {home}
"""
CNPG_HBA = """
local pgbouncer pgbouncer peer

host all all 0.0.0.0/0 md5
host all all ::/0 md5
"""


def test_cloudnativepg(home, own_postgres, authority, identity):
    finder = "cnpg_pooler_pgbouncer"
    rules = [f"hostssl all {finder} all cert", f"host all all all {SCRAM}"]
    backend = own_postgres(hba=rules, tls=identity)
    backend.sql(
        f"create role {finder} login",
        f"alter role app password '{verifier()}'",
        "create function user_search(uname text) returns table (usename name, passwd text)"
        " language sql security definer"
        " as 'select usename, passwd from pg_catalog.pg_shadow where usename = $1'",
    )
    port, own = free_port(), authority.issue(finder, ())
    names = {"home": home, "identity": identity, "own": own, "server_port": backend.port}
    (home / "pgbouncer.ini").write_text(CNPG_INI.format(port=port, **names))
    (home / "pg_hba.conf").write_text(CNPG_HBA)

    with Process([droverd_binary(), home / "pgbouncer.ini"], home / "stderr") as process:
        process.wait_until(lambda: is_listening(port), "to listen")
        startup = {"extra_float_digits": "2"}
        client = connect(port, password=PASSWORD, tls=True, startup=startup)
        assert client.value("select ssl from pg_stat_ssl where pid = pg_backend_pid()") == "t"
        for user, database in [("app", "app"), (finder, "postgres"), ("pgbouncer", "pgbouncer")]:
            with pytest.raises(wire.ServerError, match="password authentication failed"):
                connect(port, user, database, "guess")
        with connect(port, "pgbouncer", "pgbouncer", host=home) as console:
            for command in ("PAUSE", "RESUME", "RELOAD"):
                console.rows(command)
        client.rows("begin")
        process.popen.send_signal(signal.SIGINT)
        wait_for(lambda: not is_listening(port), "the port to close")
        client.rows("commit")
        assert process.wait_until_gone(30) == 0
        client.close()
    lines = (home / "stderr").read_text().splitlines()
    assert [line for line in lines if not LOG_LINE.fullmatch(line) or "is ignored" in line] == []
