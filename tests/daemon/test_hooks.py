"""The hooks of <drover/proxy.h>, through hooked.c: what they are told, and what a refusal does."""

import os
import re
import subprocess

import operator_tools
import pytest
import wire
from built import build_beside_droverd
from client import tls_context
from observe import eventually
from operator_tools import ADMIN, console, wait_for_row
from servers import MODES, Drover
from wire import FLUSH, SYNC, ServerError, extended, parse, query

from harness import droverd_binary, wait_for

MAX_STATEMENT = 64 << 20
# The hook refuses both. PostgreSQL fails them with the same codes, and another text.
DROP, MISSING = "drop table sealed.kept", "select * from forbidden"
BY_HOOK = "the hook says no"


@pytest.fixture(scope="session")
def hooked():
    return build_beside_droverd("hooked") / "hooked"


@pytest.fixture(scope="module", params=MODES)
def shared_server(request, hooked, shared_postgres):
    with shared_postgres.admin() as admin:
        admin.rows("create schema if not exists sealed; grant usage on schema sealed to app")
        admin.rows("create table if not exists sealed.kept ()")
    server = Drover(shared_postgres, {"pool_mode": request.param, **ADMIN}, binary=hooked)
    yield server
    server.finish()


@pytest.fixture
def server(shared_server, postgres):
    shared_server.log_start = len(shared_server.log())
    yield shared_server
    shared_server.close_clients()
    eventually(lambda: len(calls(shared_server, "end")), len(calls(shared_server, "login")))
    shared_server.check_log()


def calls(server, hook):
    """What that hook has been told during this test."""
    log = server.log()[getattr(server, "log_start", 0) :]
    return [tuple(line.split("|")) for line in re.findall(f"LOG:  hook {hook}\\|(.*)", log)]


def ends(server, hook):
    """The same without the durations."""
    return [call[:-1] for call in calls(server, hook)]


# A refusal, beside a real error at the same place


def add(number):
    return f"insert into numbers values ({number})"


def copy(number):
    return wire.copy_data(f"{number}\n") + wire.COPY_DONE


PLACES = {
    "alone": [query(DROP)],
    "disguised": [query("; /* a /* b */ */ dRoP -- c\n\tTABLE/**/sealed.kept;")],
    "first of several": [query(f"{DROP}; {add(1)}")],
    "amid several": [query(f"select 1; {add(1)}; {DROP}; {add(2)}")],
    "after a commit": [query(f"{add(1)}; commit; {add(2)}; {DROP}")],
    "in a block that it opens": [query(f"begin; {add(1)}; {DROP}; commit"), query("commit")],
    "after an earlier error": [query(f"select 1/0; {DROP}; {MISSING}"), query(DROP)],
    "after a command that must be alone": [query(f"vacuum numbers; {DROP}"), query(DROP)],
    "after SET": [query(f"set work_mem = '7MB'; {DROP}"), query("show work_mem")],
    "behind a deferred SET": [
        *[query("set work_mem = '7MB'"), query("reset work_mem")] * 2,
        query("set work_mem = '7MB'") + query(DROP),
        query("show work_mem"),
    ],
    "in a transaction": [query(sql) for sql in ("begin", add(1), DROP, add(2), DROP, "commit")],
    "behind a savepoint": [
        query(sql) for sql in ("begin", add(1), "savepoint s", DROP, "rollback to s", "commit")
    ],
    "with the rollback that lifts an error": [
        query(f"begin; savepoint s; {DROP}"),
        query(f"rollback to s; {add(1)}; {DROP}"),
        query("rollback"),
    ],
    "among queries": [query(add(1)) + query(DROP) + query(MISSING) + query(add(2))],
    "many times": [query(DROP) * 300 + query(add(1))],
    "after COPY": [query(f"copy numbers from stdin; {DROP}") + copy(1)],
    "after a function's body": [
        query(
            "create function pg_temp.f() returns int language sql as $x$ select 1; $x$;"
            f' select \';\', "a;" from (select 1 "a;") t; {DROP}'
        )
    ],
    "in a pipeline": [
        extended(add(1)) + extended(MISSING) + extended(add(2)) + SYNC + extended(add(3)) + SYNC
    ],
    "in a pipeline in a transaction": [
        extended("begin") + extended(MISSING) + SYNC + extended(add(1)) + SYNC,
        extended(MISSING) + SYNC,
        query("commit"),
    ],
    "skipped in a pipeline": [extended("select 1/0") + extended(MISSING) + SYNC, query(DROP)],
    "a query that is skipped": [(extended(MISSING) + query(DROP) + SYNC, "Z", 1)],
    "a query in an open group": [extended(add(1)) + query(DROP) + SYNC],
    "before its Sync": [(extended(MISSING) + FLUSH, "E", 1), extended(add(1)) + SYNC],
    "a named statement": [
        parse(MISSING, "s") + SYNC,
        wire.run("s") + SYNC,
        parse(add(1), "s") + wire.run("s") + SYNC,
        parse(MISSING, "s") + SYNC,
        wire.run("s") + SYNC,
    ],
    "over the unnamed statement": [
        parse("select 1") + SYNC,
        parse(MISSING) + SYNC,
        wire.run("") + SYNC,
        parse("select 1") + SYNC,
        query(DROP),
        wire.run("") + SYNC,
    ],
    "at the end of a long query": [query(f"{add(1)}; /*{'x' * 300_000}*/ {DROP}") + query(add(2))],
    "at the end of a long statement": [extended(f"/*{'x' * 300_000}*/ {MISSING}") + SYNC],
    "behind a change of quoting": [
        query("set standard_conforming_strings = off; set escape_string_warning = off")
        + query(f"select '\\''; {DROP}; --'")
        + query("set standard_conforming_strings = on")
        + query(f"select '\\'; {DROP}; --'")
    ],
    "behind a change of encoding": [
        query("set client_encoding = sjis") + query(b"select E'\x95\\'; " + DROP.encode() + b"--'")
    ],
}


def count_readies(data):
    count = at = 0
    while at < len(data):
        count += data[at] in b"QS"
        at += 1 + int.from_bytes(data[at + 1 : at + 5])
    return count


def play(endpoint, steps):
    """All the replies, with errors cut to their codes; the rows that stay; the errors' texts."""
    replies = wire.Reply()
    with endpoint.connect() as client:
        client.rows("delete from numbers")
        for step in steps:
            arguments = step if isinstance(step, tuple) else (step, "Z", count_readies(step))
            replies += client.exchange(*arguments)
        rows = client.rows("select n from numbers order by n")
    outline = [("E", each.fields["C"]) if each.kind == "E" else each for each in replies]
    # PostgreSQL 13 reports a setting at once; droverd and later versions, with ReadyForQuery.
    outline.sort(key=lambda each: each[0] == "S")
    return outline, rows, [each.fields["M"] for each in replies.of("E")]


@pytest.mark.usefixtures("table")
def test_a_refusal_is_like_the_servers_own_error(server, postgres):
    real = ("must be owner of table kept", 'relation "forbidden" does not exist')
    for place, steps in PLACES.items():
        outline, rows, texts = play(postgres, steps)
        assert set(real) & set(texts), place
        expected = (outline, rows, [BY_HOOK if text in real else text for text in texts])
        assert play(server, steps) == expected, place


def test_a_refused_command_never_reaches_the_server(drover, hooked, tap, mode):
    client = drover(tap, binary=hooked, env={"HOOKS": "statement"}).connect()
    assert client.query("select 'before'; drop table secret; select 'after'").sqlstates == ["42501"]
    assert client.exchange(extended("drop table secret") + SYNC).sqlstates == ["42501"]
    sent = b"".join(tap.writes)
    assert b"'before'" in sent and b"secret" not in sent and b"'after'" not in sent


def test_the_message_arrives_as_it_was_given(server):
    client = server.connect()
    (error,) = client.query("select 1; select 'refuse all'").of("E")
    assert error.fields["C"] == "XX000"
    assert error.fields["M"] == "it's 100% nö! \\ ? select 1; select 'refuse all'"
    (error,) = client.query("select 'refuse all" + "ö" * 600 + "'").of("E")
    assert error.fields["M"].endswith("ö?") and len(error.fields["M"].encode()) == 1000
    client.rows("set client_encoding = latin1")
    assert client.query("--refuse all").of("E")[0].fields["M"].startswith("it's 100% n?!")


def test_a_statement_that_comes_with_the_login_or_in_pieces_is_seen(server):
    for _ in range(2):  # the second login needs no word from the server
        early = server.dial().send(wire.startup({"user": "app"}) + query(DROP))
        assert early.read_until("Z", 2).of("E")[0].fields["M"] == BY_HOOK
    for byte in query(DROP):
        early.send(bytes([byte]))
    assert early.read_until().of("E")[0].fields["M"] == BY_HOOK


def test_a_replication_client_is_no_exception(server):
    client = server.connect("postgres", startup={"replication": "database"})
    assert client.query("IDENTIFY_SYSTEM").check().rows
    assert client.query(DROP).of("E")[0].fields["M"] == BY_HOOK
    assert client.query(f"select '{'x' * 200_000}'; {DROP}").sqlstates == ["42501"]


def test_physical_replication_gets_the_hooks_error(server):
    client = server.connect("postgres", startup={"replication": "true"})
    (error,) = client.query("DROP_REPLICATION_SLOT forbidden").of("E")
    assert (error.fields["C"], error.fields["M"]) == ("42P01", BY_HOOK)
    command = "refuse all " + 'a.b "c" ... ' * 50
    assert client.query(command).of("E")[0].fields["M"].endswith(f"? {command}")
    assert client.query("IDENTIFY_SYSTEM").check().rows


@pytest.mark.usefixtures("table")
def test_a_sync_that_copy_swallows_does_not_end_the_group(server):
    client = server.connect()
    change = extended("set standard_conforming_strings = off")
    client.exchange(change + extended("copy numbers from stdin") + SYNC, "G")
    assert client.exchange(copy(1) + query(f"select '\\''; {DROP}; --'")).sqlstates == ["0A000"]


def test_what_cannot_be_judged_is_refused(server):
    client = server.connect()
    for body in (DROP.encode(), b"select 1\0" + DROP.encode() + b"\0", b""):
        assert client.exchange(wire.frame("Q", body)).sqlstates == ["08P01"]
    assert client.exchange(wire.frame("P", b"name") + SYNC).sqlstates == ["08P01"]
    unsure = extended("set standard_conforming_strings = off") + query(f"select '\\''; {DROP}; --'")
    assert client.exchange(unsure).sqlstates == ["0A000"]
    assert len(calls(server, "statement")) == 1
    tag = "$" + "t" * 126 + "$"
    assert client.rows(f"select {tag}x{tag}") == [("x",)]
    assert client.query(f"select {tag.replace('$t', '$tt')} {DROP}").sqlstates == ["54000"]
    assert client.send(b"Q\0\0\0\1").read_to_end().sqlstates == ["08P01"]


def test_the_longest_statement_is_seen_and_a_longer_one_refused(drover, hooked):
    server = drover(binary=hooked, pool_mode="transaction", num_workers=1)
    client = server.connect()
    longest = f"{DROP}; --".ljust(MAX_STATEMENT - 1, "x")
    assert client.query(longest).sqlstates == ["42501"]
    client.rows("begin")
    assert client.query(longest + "x").sqlstates == ["54000"] and client.status == "E"
    client.rows("rollback")
    assert [int(size) for size, _ in calls(server, "statement")] == [len(longest), 5, 8]

    assert client.value(f"select length('{'x' * 5_000_000}')") == "5000000"

    head = query(longest)[:70_000]
    holders = [server.connect().send(head) for _ in range(8)]
    long = query("select 1 --" + "x" * 200_000)
    eventually(lambda: client.exchange(long).sqlstates, ["53200"])
    holders.pop().close()
    eventually(lambda: client.exchange(long).rows, [("1",)])


# What the hooks are told


def test_each_statement_is_seen_once_whoever_answers_it(server):
    client = server.connect()
    texts = [*["set work_mem = '7MB'", "select 1"] * 3, "SHOW POOL_NODES", ""]
    for text in texts:
        client.query(text).check()
    for _ in range(2):  # the backend has it already for the second client
        other = server.connect()
        other.exchange(parse("select 2", "s") + wire.run("s") * 2 + SYNC).check()
        other.terminate()
    assert console(server).rows("SHOW POOLS")
    assert [text for _, text in calls(server, "statement")] == texts + ["select 2"] * 2
    assert ends(server, "ran") == [(text, "ok") for text in texts + ["select 2"] * 4]
    assert server.connect().query("SHOW POOL_NODES /* forbidden */").sqlstates == ["42P01"]


def test_batched_reads_are_seen_and_refused(drover, hooked, clock):
    settings = {"pool_mode": "transaction", "pool_size": 1, "num_workers": 1, "batch_reads": True}
    server = drover(binary=hooked, env=clock.env, **settings, **ADMIN)
    holder, *clients = (server.connect() for _ in range(5))
    for _ in range(10):
        holder.rows("select 'fine'")
    holder.rows("begin")
    admin = console(server)
    for count, word in enumerate(("a", "b", "forbidden", "c"), 1):
        clients[count - 1].send(query(f"select '{word}'"))
        wait_for_row(admin, "SHOW POOLS", clients_waiting=str(count))
    holder.rows("commit")
    replies = [client.read_until() for client in clients]
    assert [reply.sqlstates or reply.rows[0] for reply in replies] == [
        ("a",),
        ("b",),
        ["42P01"],
        ("c",),
    ]
    assert int(operator_tools.table(admin, "SHOW STATS")[0]["batched_statements"]) >= 2
    assert ends(server, "ran")[-4:] == [
        ("select 'a'", "ok"),
        ("select 'b'", "ok"),
        ("select 'forbidden'", "42P01"),
        ("select 'c'", "ok"),
    ]


@pytest.mark.usefixtures("table")
def test_a_statements_end_has_its_text_and_error(server):
    client = server.connect()
    client.exchange(parse("select 1", "one") + parse("select 1/$1", "two") + SYNC)
    client.exchange(
        wire.run("two", 1) + wire.run("one") + wire.run("two", 0) + wire.run("one") + SYNC
    )
    client.exchange(extended(MISSING) + SYNC + query("select 2; select 1/0"), count=2)
    client.exchange(extended("copy numbers from stdin") + SYNC, "G")
    client.exchange(copy(1) + SYNC)
    client.exchange(query("copy numbers from stdin;" * 2), "G")
    client.exchange(copy(1), "G")
    client.exchange(SYNC + copy(2))
    client.exchange(query("select 3") + query("select 4; select '\\'"), count=2)
    client.exchange(wire.close_statement("one") + wire.run("one") + SYNC)
    assert ends(server, "ran") == [
        ("select 1/$1", "ok"),
        ("select 1", "ok"),
        ("select 1/$1", "22012"),
        (MISSING, "42P01"),
        ("select 2; select 1/0", "22012"),
        ("copy numbers from stdin", "ok"),
        ("copy numbers from stdin;" * 2, "ok"),
        ("select 3", "ok"),
        ("select 4; select '\\'", "ok"),
        ("", "26000"),
    ]


def test_only_the_texts_used_last_are_remembered(server):
    client = server.connect()
    client.exchange(b"".join(parse(f"select {n}", f"s{n}") for n in range(1025)) + SYNC).check()
    client.exchange(wire.run("s1024") + wire.run("s0") + SYNC).check()
    assert ends(server, "ran") == [("select 1024", "ok"), ("", "ok")]


OUTCOMES = [
    (["select 1; select 2"], ["committed"]),
    (["select 1/0", DROP], ["failed", "failed"]),
    (["begin", "select 1", "end"], ["committed"]),
    (["begin", "abort"], ["rolled back"]),
    (["begin", DROP, "commit"], ["failed"]),
    (["begin", "savepoint s", DROP, "rollback to s", "commit"], ["committed"]),
    (["begin", "savepoint s", DROP, "rollback work to s", "rollback"], ["rolled back"]),
    (["begin", "commit and chain", "rollback and chain", "end"],
     ["committed", "rolled back", "committed"]),
    (["begin; rollback; select 1"], ["rolled back", "committed"]),
    (["begin; savepoint s; rollback to s; commit; select 1/0"], ["committed", "failed"]),
    (["begin", "create temp table t (n int unique initially deferred)",
      "insert into t values (1), (1)", "commit"], ["failed"]),
]  # fmt: skip


def test_a_transactions_end_has_its_outcome(server):
    client, expected = server.connect(), []
    for texts, outcomes in OUTCOMES:
        for text in texts:
            client.query(text)
        expected += outcomes
        if not any(";" in text for text in texts):
            for text in texts:
                client.exchange(extended(text) + SYNC)
            expected += outcomes
        assert [outcome for (outcome,) in ends(server, "transaction")] == expected, texts
    client.rows("begin")
    client.close()
    eventually(lambda: ends(server, "transaction")[len(expected) :], [("cut off",)])


def test_durations_are_each_statements_own(drover, hooked, postgres, clock, mode):
    server = drover(binary=hooked, env=clock.env | {"HOOKS": "ran transaction"})
    client = server.connect()
    client.rows("begin")
    clock.advance(ms=1_000)
    with postgres.holding_up(client):
        clock.advance(ms=2_000)
    client.read_until()
    client.rows("commit")
    assert [int(call[-1]) for call in calls(server, "ran")] == [0, 2_000_000, 0]
    assert calls(server, "transaction") == [("committed", "3000000")]

    with postgres.holding_up(client):
        clock.advance(ms=1_000)
        postgres.end_backends(postgres.backends("wait_event = 'advisory'"))
    eventually(lambda: calls(server, "transaction")[1:], [("cut off", "1000000")])
    assert calls(server, "ran")[-1][1:] == ("57P01", "1000000")


def test_the_login_hook_sees_refuses_and_routes(server):
    with pytest.raises(ServerError, match="FATAL 28000: not you, not now"):
        server.connect("other")
    with pytest.raises(ServerError, match="3D000"):
        server.connect("app", "to_nowhere")
    client = server.connect("app", "to_postgres", source="127.0.0.7")
    assert client.value("select current_database()") == "postgres"
    client.terminate()
    server.connect(host=server.path).terminate()
    assert calls(server, "login") == [
        ("other", "app", "127.0.0.1", "plain", ""),
        ("app", "to_nowhere", "127.0.0.1", "plain", ""),
        ("app", "to_postgres", "127.0.0.7", "plain", ""),
        ("app", "app", "local", "plain", ""),
    ]
    eventually(
        lambda: sorted(calls(server, "end")),
        [("app", "0"), ("app", "0"), ("app", "1"), ("other", "0")],
    )


def test_a_client_that_has_waited_keeps_its_certificate(
    drover, hooked, postgres, tls_settings, authority
):
    routes = {"shop": f"host={postgres.host} port={postgres.port} dbname=app"}
    server = drover(
        binary=hooked,
        num_init_children=1,
        process_model="children",
        ssl_ca_cert=authority.cert,
        databases=routes,
        **tls_settings,
    )
    ann = authority.issue("ann", ())
    first = server.connect("app", "shop", tls=True)
    second = server.begin_login("app", "to_shop", tls=tls_context(cert=ann.cert, key=ann.key))
    first.terminate()
    assert second.finish_login().query(DROP).of("E")[0].fields["M"] == BY_HOOK
    assert [call[3:] for call in calls(server, "login")] == [("tls", ""), ("tls", "ann")]


def test_clients_that_move_stay_under_the_hooks(
    drover, hooked, mode, tls_settings, authority, tmp_path
):
    link = tmp_path / "program"
    link.symlink_to(droverd_binary())
    server = drover(binary=link, ssl_ca_cert=authority.cert, **tls_settings)

    def upgrade():
        old = set(server.pids())
        assert server.control("upgrade").returncode == 0
        wait_for(lambda: len(calls(server, "arrived")) >= len(clients), "the clients to move")
        return old

    clients = [server.connect()]
    link.unlink()
    link.symlink_to(hooked)
    old = upgrade()
    assert clients[0].query("select 'forbidden'").sqlstates == ["42P01"]
    wait_for(lambda: not old & set(server.pids()), "the old processes to end")

    ann = authority.issue("ann", ())
    secure = server.connect("app", "to_postgres", tls=tls_context(cert=ann.cert, key=ann.key))
    clients += [secure, server.connect()]
    halfway = query("select 'forbidden'")
    clients[0].exchange(parse("select 7", "s") + SYNC)
    clients[0].send(halfway[:9])
    server.log_start = len(server.log())
    numbers = {clients[1]: 0, clients[2]: 0}

    def keep_two_under_way():
        for client, number in numbers.items():
            assert client.exchange(query(f"select {number + 1}")).rows == [(str(number),)]
            numbers[client] += 1
        return len(calls(server, "arrived")) >= len(clients)

    for client in numbers:
        client.send(query("select 0"))
    assert server.control("upgrade").returncode == 0
    wait_for(keep_two_under_way, "the clients to move")
    for client in numbers:
        client.read_until()
    sent = sorted(f"select {n}" for last in numbers.values() for n in range(last + 1))
    assert sorted(text for _, text in calls(server, "statement")) == sent
    assert sorted(ends(server, "ran")) == [(text, "ok") for text in sent]
    eventually(lambda: len(calls(server, "left")) - len(calls(server, "arrived")), 0)
    assert ("app", "to_postgres", "127.0.0.1", "tls", "ann") in calls(server, "login")
    assert clients[0].exchange(halfway[9:]).sqlstates == ["42P01"]
    clients[0].exchange(wire.run("s") + SYNC)
    assert ends(server, "ran")[-1] == ("select 7", "ok")
    assert secure.value("select current_database()") == "postgres"
    for client in clients:
        assert client.query("select 'forbidden'").sqlstates == ["42P01"]


def test_each_child_starts_and_exits_once(drover, hooked, mode, tmp_path):
    broken = tmp_path / "broken"
    server = drover(binary=hooked, env={"FAIL_IF": str(broken)})
    client = server.connect()
    broken.touch()
    refused = server.control("upgrade")
    assert refused.returncode == 1 and "start hook" in refused.stderr
    assert client.value("select 1") == "1"
    server.stop()
    *started, _ = calls(server, "start")
    assert len(started) == (4 if mode == "session" else 2)
    assert sorted(("data", pid) for (pid,) in calls(server, "exit")) == sorted(started)
    assert server.log().index("hook end|app|1") < server.log().rindex("hook exit")


def test_calls_beat_the_file_and_options_beat_calls(drover, hooked):
    def check(*words, **variables):
        command = [hooked, "--check", *words]
        env = os.environ | variables
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)

    done = check(SET_NAME="pool_sise", SET_VALUE="1")
    assert done.returncode == 1
    assert "drover_proxy_set(): unknown setting pool_sise; did you mean pool_size?" in done.stderr
    assert "invalid value 'x' for port" in check(SET_NAME="port", SET_VALUE="x").stderr

    env = {"SET_NAME": "max_pool", "SET_VALUE": "6"}
    for args, wanted in (([], "6"), (["-c", "max_pool=7"], "7")):
        server = drover(binary=hooked, env=env, args=args, max_pool=5)
        server.reload()
        assert server.value("PGPOOL SHOW max_pool") == wanted
    assert server.control("reload").stdout == "hooked: settings reloaded\n"
    assert "  hooked [OPTION]... reload" in server.control("--help").stdout
    file = str(server.config_file)
    assert check(SET_FILE=file).stdout == f"{file} is valid\n"
    assert check("-f", file, SET_FILE="/nonexistent").returncode == 0
