"""Scripts on prepared statements: the protocol's, SQL's, and the one namespace that they share."""

from wire import (
    FLUSH,
    SYNC,
    bind,
    close_statement,
    describe_statement,
    execute,
    extended,
    function_call,
    parse,
    query,
    run,
)

from .script import PINNED, UNPINNED, B, C, admin, fails, leave, login, until


def prepare(sql, name="s", types=()):
    return parse(sql, name, types) + SYNC


def use(name="s", *values):
    return run(name, *values) + SYNC


def gone(name="s"):
    return fails("26000", use(name))


FAIL_TRANSACTION = fails("22012", "begin; select 1/0")
INSTANT = "select extract(epoch from '2020-01-02 03:04'::timestamptz)"

NAMED = {
    "one name, two texts": [
        prepare("select 'a'"),
        B(prepare("select 'b'")),
        use(),
        B(use()),
        use(),
        UNPINNED,
    ],
    "one text, two names": [
        prepare("select 1"),
        prepare("select 1", "t"),
        close_statement("s") + SYNC,
        use("t"),
        gone(),
    ],
    "one text, two clients, and one closes it": [
        prepare("select 1"),
        B(prepare("select 1")),
        close_statement("s") + SYNC,
        B(use()),
        gone(),
    ],
    "one text, two clients, and one leaves": [
        prepare("select 1"),
        B(prepare("select 1")),
        leave("terminate"),
        B(use()),
        gone(),
    ],
    "one text, other parameter types": [
        prepare("select $1", types=[23]),
        B(prepare("select $1", types=[25])),
        C(prepare("select $1")),
        describe_statement("s") + use("s", "01"),
        B(describe_statement("s") + use("s", "01")),
        C(describe_statement("s") + use("s", "01")),
    ],
    "another client's name is unknown": [
        prepare("select 1"),
        B(gone()),
        B(fails("26000", describe_statement("s") + SYNC)),
        B(fails("26000", "execute s")),
        B(fails("26000", "deallocate s")),
        B(close_statement("s") + SYNC),
        use(),
    ],
    "a name is taken": [
        prepare("select 1"),
        fails("42P05", prepare("select 2")),
        fails("42P05", prepare("select 1")),
        fails("42601", prepare("selec")),
        use(),
    ],
    **{
        f"Describe of {name!r} leaves the isolation level open": [
            prepare("begin isolation level repeatable read", "begin") + prepare("table log", name),
            B("discard all"),
            describe_statement(name) + use("begin"),
            "show transaction_isolation",
        ]
        for name in ("s", "")
    },
    "a name is taken twice in one pipeline": [
        fails("42P05", parse("select 1", "s") + parse("select 2", "s") + use()),
        use(),
    ],
    "a taken name fails the transaction": [
        prepare("select 1"),
        "begin",
        fails("42P05", prepare("select 2")),
        "commit",
        use(),
    ],
    "an unknown name fails the transaction": [
        "begin; insert into log values (1)",
        gone(),
        fails("25P02", "select 1"),
        "commit",
    ],
    "an unknown name undoes the pipeline": [
        fails("26000", extended("insert into log values (1)") + use()),
        "table log",
    ],
    "close and reuse in one pipeline": [
        prepare("select 1"),
        run("s") + close_statement("s") + parse("select 2", "s") + use(),
        use(),
    ],
    "close of unknown names": [
        close_statement("nope") + close_statement() + SYNC,
        until("3", close_statement("nope") + FLUSH),
        extended("select 1") + close_statement("nope") + extended("select 2") + SYNC,
    ],
    "a skipped Close closes nothing": [
        prepare("select 1"),
        fails(
            "22012", extended("select 1/0") + close_statement("s") + parse("select 2", "s") + SYNC
        ),
        use(),
    ],
    "a skipped Parse, and its retry in the same write": [
        fails(
            "22012 26000",
            extended("select 1/0") + prepare("select 1") + use() + prepare("select 2") + use(),
        ),
        use(),
    ],
    "a skipped use, and its retry in the same write": [
        prepare("select 1"),
        fails("22012", extended("select 1/0") + use() + use()),
    ],
    "a failed Parse, and its use in the same write": [
        fails("42601 26000", prepare("selec") + use() + prepare("select 1") + use()),
    ],
    "a failed Parse fails again": [
        fails("42P01", prepare("table nope")),
        B(fails("42P01", prepare("table nope"))),
        admin("create table nope (n int); grant select on nope to app"),
        prepare("table nope") + use(),
    ],
    "a Parse outlives its failed pipeline": [
        fails("22012", parse("select 1", "s") + extended("select 1/0") + SYNC),
        use(),
    ],
    "a Parse outlives a rollback": ["begin", prepare("select 1"), "rollback", use()],
    "in a failed transaction": [
        prepare("select 1"),
        prepare("rollback", "out"),
        prepare("select 2", "closed"),
        FAIL_TRANSACTION,
        fails("25P02", prepare("select 1", "t")),
        fails("25P02", use()),
        fails("25P02", describe_statement("s") + SYNC),
        close_statement("closed") + SYNC,
        use("out"),
        use(),
        gone("t"),
        gone("closed"),
    ],
    "describing an insert in a failed transaction": [
        prepare("insert into log values ($1)"),
        FAIL_TRANSACTION,
        describe_statement("s") + SYNC,
        "rollback",
    ],
    **{
        f"describing an insert {when}": [
            prepare("insert into log values ($1)"),
            "begin",
            *earlier,
            fails(errors, ahead + describe_statement("s") + SYNC),
            "rollback",
            describe_statement("s") + SYNC,
        ]
        for when, (earlier, ahead, errors) in {
            "behind the query that fails": ([], query("table nope"), "42P01"),
            "behind the segment that fails": ([], extended("table nope") + SYNC, "42P01"),
            "within the segment that fails": ([], extended("table nope"), "42P01"),
            "behind a Sync in a failed transaction": ([fails("42P01", "table nope")], SYNC, ""),
        }.items()
    },
    "a portal outlives its statement": [
        prepare("select generate_series(1, 3)"),
        "begin",
        bind("s", portal="p") + close_statement("s") + parse("select 9", "s") + SYNC,
        execute("p") + SYNC,
        "commit",
    ],
    "an empty statement": [prepare(""), describe_statement("s") + use()],
    "two statements in one Parse": [fails("42601", prepare("select 1; select 2")), gone()],
    "odd names": [
        prepare("select 1", "S"),
        prepare("select 2", "s"),
        prepare("select 3", "é \"x'"),
        use("S"),
        use("s"),
        use("é \"x'"),
        'deallocate "S"',
        'deallocate "é ""x\'"',
        use("s"),
        gone("S"),
        gone("é \"x'"),
    ],
    "names count to 63 bytes": [
        prepare("select 1", "n" * 63 + "a"),
        use("n" * 63 + "b"),
        fails("42P05", prepare("select 2", "n" * 63 + "c")),
    ],
    "more statements than a backend keeps": [
        b"".join(parse(f"select {n}", f"s{n}") for n in range(300)) + SYNC,
        b"".join(run(f"s{n}") for n in range(300)) + SYNC,
        fails("22012", extended("select 1/0") + b"".join(run(f"s{n}") for n in range(9)) + SYNC),
        b"".join(use(f"s{n}") for n in range(299, 0, -7)),
    ],
    "portals on more statements than a backend keeps": [
        b"".join(parse(f"select {n}", f"s{n}") + bind(f"s{n}", portal=f"p{n}") for n in range(20))
        + b"".join(execute(f"p{n}") for n in range(20))
        + SYNC,
    ],
}

UNNAMED = {
    "each client has its own unnamed statement": [
        parse("select 'a'") + describe_statement() + SYNC,
        B(prepare("select 'b'", "")),
        use(""),
        B(use("")),
        describe_statement() + use(""),
    ],
    "another client's unnamed statement is unknown": [
        prepare("select 1", ""),
        B(gone("")),
        B(fails("26000", describe_statement() + SYNC)),
        use(""),
    ],
    "the unnamed statement does not reach the next client": [
        step
        for _ in range(3)
        for step in (
            login(application_name="x"),
            gone(""),
            prepare("select 1", ""),
            leave("terminate"),
        )
    ],
    "another client's query leaves the unnamed statement": [
        prepare("select 1", ""),
        B("select 2"),
        use(""),
    ],
    "a query destroys the unnamed statement": [prepare("select 1", ""), "select 2", gone("")],
    "an empty query destroys the unnamed statement": [prepare("select 1", ""), "", gone("")],
    "Close destroys the unnamed statement": [
        prepare("select 1", ""),
        close_statement() + SYNC,
        gone(""),
    ],
    "a failed Parse destroys the unnamed statement": [
        prepare("select 1", ""),
        fails("42601", prepare("selec", "")),
        gone(""),
    ],
    "a skipped Parse leaves the unnamed statement": [
        prepare("select 1", ""),
        fails("26000", run("nope") + prepare("select 2", "")),
        use(""),
    ],
    "a skipped query leaves the unnamed statement": [
        prepare("select 1", ""),
        fails("26000", until("Z", run("nope") + query("select 2") + SYNC)),
        use(""),
    ],
    "named statements and function calls leave the unnamed statement": [
        prepare("select 1", ""),
        prepare("select 2") + use(),
        function_call(177, [1, 2]),
        use(""),
    ],
    "the unnamed statement outlives a SET": [
        prepare("set lock_timeout = '3s'"),
        prepare("show lock_timeout", ""),
        use(""),
        use("s"),
        use(""),
        B("select 1"),
        use(""),
    ],
    "the unnamed statement outlives DEALLOCATE ALL and DISCARD ALL": [
        login(application_name="mine"),
        prepare("show application_name", ""),
        prepare("deallocate all") + use(),
        use(""),
        prepare("discard all") + use(),
        use(""),
    ],
}

FROM_SQL = {
    "DEALLOCATE frees a protocol name": [
        prepare("select 1"),
        "deallocate s",
        gone(),
        prepare("select 2"),
        use(),
        UNPINNED,
    ],
    "DEALLOCATE in its spellings": [
        step
        for sql in ("DEALLOCATE PREPARE S;", 'deallocate/**/"s"', "select 1; deallocate\ns -- x")
        for step in (prepare("select 1"), sql, gone())
    ],
    "DEALLOCATE by the extended protocol": [
        prepare("select 1"),
        extended("deallocate s") + parse("select 2", "s") + use(),
        use(),
        prepare("deallocate s", "d"),
        use(),
        use("d"),
        gone(),
        fails("26000", use("d")),
    ],
    "DEALLOCATE and a new Parse in one write": [
        prepare("select 1"),
        query("deallocate s") + prepare("select 2") + use(),
        use(),
    ],
    "DEALLOCATE twice": [prepare("select 1"), "deallocate s", fails("26000", "deallocate s")],
    "DEALLOCATE leaves another client's statement": [
        prepare("select 1"),
        B(prepare("select 1")),
        "deallocate s",
        B(use()),
    ],
    "DEALLOCATE is not rolled back": [
        prepare("select 1"),
        "begin",
        "deallocate s",
        gone(),
        "rollback",
        gone(),
    ],
    "DEALLOCATE, then a new Parse, in a transaction": [
        prepare("select 1"),
        "begin",
        use(),
        "deallocate s",
        prepare("select 2"),
        use(),
        "commit",
        use(),
    ],
    "DEALLOCATE in a failed transaction": [
        prepare("select 1"),
        FAIL_TRANSACTION,
        fails("25P02", "deallocate s"),
        "rollback",
        use(),
    ],
    "DEALLOCATE that is never reached": [
        prepare("select 1"),
        fails("22012", "select 1/0; deallocate s"),
        use(),
        fails("22012", "deallocate s; select 1/0"),
        gone(),
    ],
    "DEALLOCATE that is only quoted": [
        prepare("select 1"),
        "select 'deallocate s', $$; deallocate all$$ -- ; deallocate s",
        use(),
    ],
    "EXECUTE runs a protocol name": [
        prepare("select $1::int + 1"),
        B(prepare("select $1::int + 2")),
        "execute s(1)",
        B("execute s(1)"),
        extended("execute s(2)") + SYNC,
        "begin; execute s(3)",
        "execute s(4); commit",
        UNPINNED,
    ],
    "EXECUTE inside other statements": [
        prepare("select 1 as n"),
        "explain (costs off) execute s",
        "create table made as execute s",
        "table made",
    ],
    "EXECUTE in a failed transaction": [
        prepare("select 1"),
        FAIL_TRANSACTION,
        fails("25P02", "execute s"),
        fails("25P02", "execute s; rollback"),
        fails("42601", "rollback; execute s; selec"),
        "rollback; execute s",
        "execute s",
    ],
    **{
        f"EXECUTE after a failed transaction's {sql!r}": [
            prepare("select count(*) from log"),
            "begin isolation level serializable; insert into log values (1); savepoint p",
            fails("22012", "insert into log values (2); select 1/0"),
            f"{sql}; execute s; show transaction_isolation",
            "rollback",
            UNPINNED,
        ]
        for sql in ("commit", "; abort and chain", "rollback -- ;\n to /* ; */ p")
    },
    "EXECUTE after a rollback in the same segment": [
        prepare("select 1"),
        FAIL_TRANSACTION,
        fails("25P02", extended("execute s") + SYNC),
        extended("rollback") + extended("execute s") + SYNC,
    ],
    "an error ahead of an EXECUTE that would fail too": [
        prepare("table t"),
        admin("drop table t"),
        fails("22012", "select 1/0; execute s"),
    ],
    "describing an EXECUTE": [
        prepare("select 1 as n"),
        parse("execute s") + describe_statement() + SYNC,
        use(""),
        parse("execute s", "outer") + describe_statement("outer") + SYNC,
        close_statement("s") + prepare("select 'x', 2"),
        use("outer"),
    ],
    "a prepared FETCH takes its cursor's result type": [
        "begin; declare c cursor for select 1",
        prepare("fetch c") + use(),
        "commit",
        fails("34000", use()),
        "begin; declare c cursor for select 'x', 2",
        use(),
        "commit",
    ],
    "a failed DEALLOCATE, and another in the same write": [
        prepare("select 1"),
        fails("26000", extended("deallocate nope") + SYNC + extended("deallocate s") + SYNC),
        gone(),
    ],
    "DEALLOCATE in portals that run later, or never": [
        prepare("select 1", "a") + prepare("select 2", "b"),
        "begin",
        parse("deallocate a") + bind(portal="p") + parse("deallocate b") + bind(portal="q") + SYNC,
        execute("q") + SYNC,
        "commit",
        use("a"),
        gone("b"),
    ],
    "an SQL statement sets a custom setting": [
        "prepare s(text) as select set_config('app.user_id', $1, false)",
        PINNED,
        "execute s('7')",
        "deallocate s",
        UNPINNED,
        "show app.user_id",
    ],
    **{
        f"EXECUTE of a protocol statement: {what} {how}": [
            prepare(sql),
            request(f"execute s{arguments}"),
            B("select 1"),
            look,
        ]
        for what, (sql, arguments, look) in {
            "SET": ("set app.tenant = 'a'", "", "show app.tenant"),
            "set_config": (
                "select set_config('app.tenant', $1, false)",
                "('a')",
                "show app.tenant",
            ),
            "SET ROLE": ("set role reader", "", "select current_user"),
        }.items()
        for how, request in {"as a Query": query, "bound": lambda sql: extended(sql) + SYNC}.items()
    },
    "EXECUTE of a protocol statement that sets a name which it is given": [
        prepare("select set_config($1, 'a', false)"),
        run("s", "app.user_id") + SYNC,
        "execute s('app.tenant')",
        PINNED,
        "execute s('application_name')",
        "show app.tenant; show app.user_id; show application_name",
    ],
    **{
        f"EXECUTE of a protocol statement that resets a startup setting {how}": [
            login(application_name="mine"),
            prepare("reset application_name"),
            "begin; set application_name = 'other'",
            request,
            "show application_name",
            "commit",
        ]
        for how, request in {
            "as a Query": "execute s",
            "bound": extended("execute s") + SYNC,
        }.items()
    },
    **{
        f"EXECUTE of a protocol statement behind {first} in one Query": [
            login(application_name="mine"),
            prepare(second),
            f"begin; {first}; execute s",
            "show application_name",
            "commit",
            "show application_name",
        ]
        for first, second in [
            ("set application_name to other", "reset application_name"),
            ("reset application_name", "set application_name to other"),
        ]
    },
    "PREPARE finds a protocol name taken": [
        prepare("select 1"),
        fails("42P05", "prepare s as select 2"),
        use(),
        UNPINNED,
    ],
    "Parse finds an SQL name taken": [
        "prepare s as select 1",
        PINNED,
        fails("42P05", prepare("select 2")),
        "execute s",
    ],
    "Parse judges the text before it finds an SQL name taken": [
        "prepare s as select 1",
        PINNED,
        fails("42601", prepare("selec")),
        fails("42703", prepare("select nothing")),
        FAIL_TRANSACTION,
        fails("25P02", prepare("select 2")),
        "rollback",
        "execute s",
    ],
    "Bind and Close reach an SQL name": [
        "prepare s(int) as select $1",
        PINNED,
        describe_statement("s") + use("s", 5),
        close_statement("s") + SYNC,
        fails("26000", "execute s(1)"),
        UNPINNED,
    ],
    "an SQL statement is private": [
        "prepare s as select 'a'",
        PINNED,
        B(fails("26000", "execute s")),
        B(prepare("select 'b'")),
        B(use()),
        "execute s",
    ],
    "DEALLOCATE of the last SQL statement unpins": [
        "prepare s as select 1; prepare t as select 2",
        PINNED,
        "deallocate s",
        "execute t",
        "deallocate t",
        UNPINNED,
    ],
    "PREPARE outlives a rollback": [
        "begin; prepare s as select 1; rollback",
        PINNED,
        "execute s",
        fails("22012", "prepare t as select 2; select 1/0"),
        "execute t",
        "deallocate all",
        UNPINNED,
    ],
    "a failed PREPARE does not pin": [fails("42P01", "prepare s as table nope"), UNPINNED],
    **{
        f"{sql} {name}": steps
        for sql in ("deallocate all", "deallocate prepare all", "discard all")
        for name, steps in {
            "frees one client's names": [
                prepare("select 1") + use(),
                B(prepare("select 1") + use()),
                sql,
                gone(),
                B(use()),
                prepare("select 2") + use(),
            ],
            "in the middle of a write": [
                prepare("select 1") + use(),
                fails("26000", query(sql) + use() + prepare("select 1") + use()),
                extended(sql) + SYNC + prepare("select 1") + use(),
                use(),
            ],
        }.items()
    },
    "DEALLOCATE ALL in a transaction": [
        prepare("select 1"),
        "begin",
        use(),
        "deallocate all",
        prepare("select 1") + use(),
        "rollback",
        use(),
    ],
    "DEALLOCATE ALL in the middle of a segment": [
        prepare("select 1") + use(),
        extended("deallocate all") + parse("select 1", "s") + use(),
        use(),
    ],
    "a refused DISCARD ALL frees nothing": [
        prepare("select 1"),
        fails("25001", "begin; discard all"),
        "rollback",
        use(),
    ],
    "DISCARD PLANS frees nothing": [prepare("select 1"), "discard plans", use()],
}

MEANINGS = {
    "a new preparer gets the new result type": [
        prepare("select * from t") + use(),
        admin("alter table t add w int"),
        B(parse("select * from t", "s") + describe_statement("s") + use()),
    ],
    "the old preparer is told that the result type changed": [
        prepare("select * from t") + use(),
        admin("alter table t add w int"),
        fails("0A000", use()),
        B(prepare("select * from t") + use()),
        fails("0A000", use()),
        B(use()),
        close_statement("s") + prepare("select * from t") + use(),
    ],
    "the old preparer is told that a type changed": [
        parse("select id from t", "s") + describe_statement("s") + use(),
        admin("alter table t alter id type bigint"),
        fails("0A000", use()),
    ],
    "an unnamed statement's result type has changed since it was described": [
        parse("select * from t") + describe_statement() + SYNC,
        use(""),
        admin("alter table t add w int"),
        fails("0A000", use("")),
        fails("0A000 0A000", use("") + use("")),
        admin("alter table t drop w"),
        use(""),
        admin("drop table t"),
        fails("42P01", use("")),
    ],
    "an unnamed statement keeps the types that were described": [
        parse("insert into log values ($1)") + describe_statement() + SYNC,
        admin("alter table log alter n type bigint"),
        bind("", [b"\0\0\0\7"], formats=[1]) + execute() + SYNC,
        describe_statement() + SYNC,
    ],
    "a Describe finds that the result type has changed": [
        parse("table t") + describe_statement() + prepare("table t"),
        admin("alter table t add w int"),
        fails("0A000", describe_statement() + SYNC),
        fails("0A000", describe_statement("s") + SYNC),
    ],
    "a change that keeps the result type": [
        prepare("select id from t") + use(),
        admin("alter table t add w int"),
        use(),
    ],
    "a new preparer gets new parameter types": [
        prepare("insert into log values ($1)") + use("s", 1),
        admin("alter table log alter n type text"),
        B(parse("insert into log values ($1)", "s") + describe_statement("s") + use("s", "x")),
    ],
    "a known text is checked again": [
        prepare("table t") + use(),
        admin("drop table t"),
        B(fails("42P01", prepare("table t"))),
        fails("42P01", use()),
        "create table t (id int, v text)",
        use(),
    ],
    "one text, two search paths": [
        "set search_path = elsewhere",
        prepare("table t"),
        B(prepare("table t")),
        use(),
        B(use()),
        use(),
        "reset search_path",
        use(),
    ],
    "one text, two search paths, two result types": [
        "alter table elsewhere.t add w int",
        "set search_path = elsewhere",
        prepare("table t"),
        B(prepare("table t")),
        use(),
        B(use()),
        use(),
        B(use()),
    ],
    "one text, two time zones": [
        "set timezone = 'Asia/Tokyo'",
        prepare(INSTANT),
        B(prepare(INSTANT)),
        use(),
        B(use()),
        use(),
    ],
    "one text, two time zones set locally": [
        "begin; set local timezone = 'Asia/Tokyo'",
        prepare(INSTANT) + use(),
        "commit",
        B(prepare(INSTANT) + use()),
    ],
    "one text, two date styles": [
        login(DateStyle="ISO, DMY"),
        prepare("select '01/02/2020'::date"),
        B(prepare("select '01/02/2020'::date")),
        use(),
        B(use()),
        use(),
    ],
    "one text, two encodings": [
        login(client_encoding="LATIN1"),
        prepare("select length('é')"),
        B(prepare("select length('é')")),
        use(),
        B(use()),
        use(),
    ],
    "one text, two string syntaxes": [
        "set standard_conforming_strings = off; set escape_string_warning = off",
        prepare(r"select 'a\tb'"),
        B(prepare(r"select 'a\tb'")),
        use(),
        B(use()),
        use(),
    ],
    "one text, two roles": [
        prepare("table log") + use(),
        B("set role reader"),
        B(fails("42501", prepare("table log") + use())),
        use(),
    ],
    "one text, two moments": [
        prepare("select 'now'::timestamptz = now()") + query("select 1"),
        B(parse("select 'now'::timestamptz = now()", "s") + use()),
    ],
}

CASES = NAMED | UNNAMED | FROM_SQL | MEANINGS
