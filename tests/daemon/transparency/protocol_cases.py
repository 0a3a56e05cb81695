"""Scripts on the protocol's flow: queries, pipelines, portals, COPY, cancel, size."""

from versions import by_version
from wire import (
    COPY_DONE,
    FLUSH,
    SYNC,
    bind,
    close_portal,
    copy_data,
    copy_fail,
    describe_portal,
    describe_statement,
    execute,
    extended,
    frame,
    function_call,
    parse,
    query,
    run,
)

from .script import (
    CANCEL,
    COLLECT,
    SLEEPING,
    UNPINNED,
    B,
    admin,
    fails,
    leave,
    login,
    retry_on_timeout,
    unread,
    until,
)

FIVE = "select generate_series(1, 5)"
COUNT = "select count(*) from log"
INSERT = "insert into log values (1)"
COPY_IN = "copy log from stdin"
INT4PL, INT4DIV, LO_CREATE, LO_OPEN, LOREAD, LOWRITE = 177, 154, 715, 952, 954, 955

QUERIES = {
    "rows and tags": [
        "table t",
        "select null, '', 'é'",
        "select",
        "select 1 where false",
        "insert into t values (4, 'four') returning *",
        "update t set v = v",
        "delete from t where id = 4",
    ],
    "empty queries": ["", ";", " -- nothing", extended("") + SYNC, extended(";") + SYNC],
    "several statements in one query": [
        "select 1; select 2",
        fails("22012", f"{INSERT}; select 1/0; select 3"),
        fails("22012", f"{INSERT}; commit; select 1/0"),
        COUNT,
    ],
    "errors": [fails("42601", "selec"), fails("42P01", "table nope"), fails("42601", "select '")],
    "an error after some rows": [fails("22012", "select 1 / (3 - generate_series(1, 5))")],
    "warnings": ["commit", "rollback", "begin", "begin", "commit"],
    "notices": [
        "drop table if exists nope",
        extended("drop table if exists nope") + SYNC,
        admin(
            "create function say() returns int language plpgsql"
            " as $$ begin raise notice 'hi'; return 1; end $$"
        ),
        "select say() from t",
    ],
    "bytes that are not UTF-8": [fails("22021", query(b"select '\xff'")), "select 1"],
    "a transaction is private": ["begin", INSERT, B(COUNT), COUNT, "commit", B(COUNT)],
    "a failed transaction": [
        "begin",
        fails("22012", "select 1/0"),
        B("select 1"),
        fails("25P02", "select 1"),
        fails("25P02", extended("select 1") + SYNC),
        "commit",
        UNPINNED,
    ],
    "savepoints": [
        f"begin; {INSERT}; savepoint p",
        fails("22012", f"{INSERT}; select 1/0"),
        "rollback to p",
        "release p; commit",
        COUNT,
    ],
    "chained transactions": [
        "begin isolation level serializable",
        "commit and chain",
        B("show transaction_isolation"),
        "show transaction_isolation",
        "rollback and chain",
        "end",
    ],
    "a snapshot lasts": [
        "begin isolation level repeatable read",
        COUNT,
        B(INSERT),
        COUNT,
        "commit",
        COUNT,
    ],
    "an error at commit": [
        "create table u (n int unique deferrable initially deferred)",
        "begin; insert into u values (1), (1)",
        fails("23505", "commit"),
        fails("23505", extended("insert into u values (1), (1)") + SYNC),
    ],
    "statements that refuse a transaction block": [
        login(application_name="cleaner"),
        "set lock_timeout = '3s'",
        "vacuum log",
        extended("vacuum log") + SYNC,
        parse("vacuum log", "s") + SYNC,
        run("s") + SYNC,
    ],
    "a procedure that commits": [
        admin(f"create procedure p() language plpgsql as $$ begin {INSERT}; commit; end $$"),
        "call p()",
        extended("call p()") + SYNC,
        COUNT,
    ],
    "a transaction's first statement sets its isolation": [
        "set lock_timeout = '3s'",
        parse("select 1", "s") + SYNC,
        extended("begin") + extended("set transaction isolation level serializable") + SYNC,
        "show transaction_isolation; commit",
    ],
}

PIPELINES = {
    "a query, then begin, in one write": [
        extended("select 1") + SYNC + extended("begin") + SYNC,
        INSERT,
        B(COUNT),
        "rollback",
    ],
    "simple queries in one write": [
        query("select 1") + query("begin") + query(INSERT),
        B(COUNT),
        query("commit") + query("begin") + query(INSERT),
        B(COUNT),
        query("rollback") + query(COUNT),
    ],
    "an error silences all until Sync": [
        fails("42601", parse("selec", "s") + parse("select 1", "t") + run("t") + SYNC),
        parse("select 2", "s") + parse("select 3", "t") + run("s") + run("t") + SYNC,
    ],
    "an error silences a simple query too": [
        fails("42601", until("Z", parse("selec") + query(INSERT) + SYNC)),
        COUNT,
        UNPINNED,
    ],
    "an error undoes its segment only": [
        fails(
            "22012",
            extended(INSERT)
            + SYNC
            + extended(INSERT)
            + extended("select 1/0")
            + extended(INSERT)
            + SYNC
            + extended(COUNT)
            + SYNC,
        ),
    ],
    "an error at each message": [
        fails("42601", extended("selec") + SYNC),
        fails("22P02", extended("select $1::int", "x") + SYNC),
        fails("08P01", extended("select $1::int") + SYNC),
        fails("26000", run("nope") + extended("select 1") + SYNC),
        fails("26000", describe_statement("nope") + extended("select 1") + SYNC),
        fails("34000", describe_portal("nope") + SYNC),
        fails("34000", execute("nope") + SYNC),
        fails("22012", extended("select 1 / (id - 2) from t") + SYNC),
    ],
    "an error arrives before Sync is sent": [
        fails("42601", until("E", parse("selec") + FLUSH)),
        B("select 1"),
        unread(parse("select 1", "s") + run("s") + FLUSH),
        SYNC,
        parse("select 2", "s") + run("s") + SYNC,
    ],
    "an error inside a pipelined transaction": [
        fails(
            "22012 25P02",
            extended("begin")
            + extended("select 1/0")
            + extended("commit")
            + SYNC
            + extended("select 1")
            + SYNC
            + extended("rollback")
            + SYNC,
        ),
    ],
    "Sync alone": [SYNC, SYNC * 3, "begin", SYNC, "commit", UNPINNED],
    "Flush alone": [unread(FLUSH), "select 1", FLUSH + SYNC + FLUSH + SYNC, UNPINNED],
    "Flush after each message": [
        until("1", parse("select $1::int", "s") + FLUSH),
        until("T", describe_statement("s") + FLUSH),
        B("select 1"),
        until("2", bind("s", [7]) + FLUSH),
        until("C", execute() + FLUSH),
        SYNC,
        until("1", parse("select $1::int", "again") + FLUSH),
        until("C", run("s", 8) + FLUSH),
        SYNC,
    ],
    "Flush does not commit": [
        until("C", extended(INSERT) + FLUSH),
        B(COUNT),
        SYNC,
        B(COUNT),
    ],
    "a simple query ends an unsynced pipeline": [
        extended(INSERT) + query(COUNT),
        B(COUNT),
        UNPINNED,
    ],
    "a pipeline goes on past its Sync": [
        until("C", extended("select 1") + SYNC + extended(INSERT) + FLUSH, count=2),
        B(COUNT),
        SYNC,
        B(COUNT),
    ],
    "a message arrives in pieces": [
        *(unread(query("select 'pieces'")[start:end]) for start, end in [(0, 1), (1, 4), (4, 9)]),
        B("select 1"),
        until("Z", query("select 'pieces'")[9:]),
    ],
    "half a message follows a whole one": [
        until("Z", query("select 1") + query("select 2")[:7]),
        B("select 3"),
        until("Z", query("select 2")[7:]),
    ],
    "thousands of statements before one Sync": [
        parse("select $1::int", "s") + SYNC,
        b"".join(run("s", n) for n in range(3000)) + SYNC,
    ],
    "a thousand transactions in one write": [
        b"".join(extended("select $1::int", n) + SYNC + query(f"select {n}") for n in range(500)),
    ],
    "binary values and declared types": [
        parse("select $1, $2, $3", "s", [23, 17, 25]) + describe_statement("s") + SYNC,
        bind("s", [b"\0\0\0\7", b"\0\xff", None], formats=[1], result_formats=[1, 0, 1])
        + describe_portal()
        + execute()
        + SYNC,
    ],
    "function calls": [
        function_call(INT4PL, [1, 2]),
        fails("22012", function_call(INT4DIV, [1, 0])),
        fails("42883", function_call(1)),
        query("begin") + function_call(INT4PL, [3, 4]) + query("commit"),
        UNPINNED,
    ],
    "large objects by function call": [
        function_call(LO_CREATE, [4242]),
        query("begin") + function_call(LO_OPEN, [4242, 0x60000]),
        B("select 1"),
        function_call(LOWRITE, [0, "content"]),
        "commit",
        query("begin") + function_call(LO_OPEN, [4242, 0x40000]) + function_call(LOREAD, [0, 99]),
        "commit",
    ],
}

PORTALS = {
    "a suspended portal": [
        until("s", parse(FIVE) + bind() + execute("", 2) + FLUSH),
        B(extended("select 1") + SYNC),
        until("s", execute("", 2) + FLUSH),
        execute("", 2) + SYNC,
    ],
    "a portal outlives Sync in a transaction": [
        parse(FIVE, "s") + SYNC,
        "begin",
        bind("s", portal="p") + bind("s", portal="q") + execute("p", 2) + SYNC,
        "select 1",
        execute("q", 1) + describe_portal("p") + execute("p") + execute("p") + SYNC,
        "commit",
        fails("34000", execute("q") + SYNC),
    ],
    "a portal ends with its implicit transaction": [
        parse(FIVE) + bind(portal="p") + execute("p", 1) + SYNC,
        fails("34000", execute("p") + SYNC),
        fails("34000", B(execute("p") + SYNC)),
    ],
    "a portal's name is taken until it is closed": [
        fails("42P03", parse(FIVE) + bind(portal="p") + bind(portal="p") + SYNC),
        bind(portal="p") + close_portal("p") + close_portal("nope") + bind(portal="p") + SYNC,
    ],
    "portals and SQL cursors share their names": [
        f"begin; declare c cursor for {FIVE}",
        execute("c", 2) + parse(FIVE) + bind(portal="p") + SYNC,
        "fetch 2 from p; fetch 1 from c; close p; commit",
        UNPINNED,
    ],
}

COPIES = {
    "copy in": [
        until("G", COPY_IN),
        unread(copy_data("1\n2")),
        B(COUNT),
        until("Z", copy_data("\n3\n") + COPY_DONE),
        UNPINNED,
        COUNT,
    ],
    "copy in, extended": [
        until("G", extended(COPY_IN) + SYNC),
        copy_data("1\n") + COPY_DONE + SYNC,
        UNPINNED,
        COUNT,
    ],
    "copy in, extended, in one write": [
        until("Z", extended(COPY_IN) + SYNC + copy_data("1\n") + COPY_DONE + SYNC),
        UNPINNED,
        COUNT,
    ],
    "copy in, extended, with one Sync": [
        until("G", extended(COPY_IN) + FLUSH),
        copy_data("1\n") + COPY_DONE + SYNC,
        UNPINNED,
        COUNT,
    ],
    "copy in, prepared": [
        parse(COPY_IN, "s") + SYNC,
        until("G", run("s") + SYNC),
        copy_data("1\n") + COPY_DONE + SYNC + extended(COUNT) + SYNC,
        UNPINNED,
    ],
    "Sync and Flush are ignored inside copy": [
        until("G", COPY_IN),
        until("Z", copy_data("1\n") + SYNC + FLUSH + SYNC + copy_data("2\n") + COPY_DONE),
        UNPINNED,
        COUNT,
    ],
    "CopyFail": [
        until("G", COPY_IN),
        fails("57014", until("Z", copy_data("1\n") + copy_fail("no"))),
        UNPINNED,
        COUNT,
    ],
    "CopyFail, extended": [
        until("G", extended(COPY_IN) + SYNC),
        fails("57014", copy_data("1\n") + copy_fail("no") + SYNC),
        UNPINNED,
        COUNT,
    ],
    "bad copy data, and more after the error": [
        until("G", COPY_IN),
        fails("22P02", until("Z", copy_data("x\n"))),
        B(COUNT),
        copy_data("1\n") + COPY_DONE + query(COUNT),
        UNPINNED,
    ],
    "bad copy data, extended": [
        until("G", extended(COPY_IN) + SYNC),
        fails("22P02", until("E", copy_data("x\n"))),
        copy_data("1\n") + COPY_DONE + SYNC,
        UNPINNED,
        COUNT,
    ],
    "bad copy data, extended, in one write": [
        fails("22P02", until("Z", extended(COPY_IN) + SYNC + copy_data("x\n") + COPY_DONE + SYNC)),
        UNPINNED,
        COUNT,
    ],
    "a copy that never starts answers both Syncs": [
        fails(
            "42P01", extended("copy nope from stdin") + SYNC + copy_data("1\n") + COPY_DONE + SYNC
        ),
        UNPINNED,
    ],
    "copy messages outside copy are dropped": [
        copy_data("1\n") + COPY_DONE + copy_fail("no") + query("select 1"),
        UNPINNED,
    ],
    "two copies in one query": [
        until("G", f"{COPY_IN}; {COPY_IN}; {COUNT}"),
        until("G", copy_data("1\n") + COPY_DONE),
        until("Z", copy_data("2\n") + SYNC + COPY_DONE),
        UNPINNED,
    ],
    "copy in a transaction": [
        until("G", f"begin; {COPY_IN}"),
        until("Z", copy_data("1\n") + COPY_DONE),
        B(COUNT),
        "commit",
        B(COUNT),
    ],
    "copy after a pipelined SET": [
        until(
            "Z",
            query("set lock_timeout = '3s'")
            + query(COPY_IN)
            + copy_data("1\n")
            + COPY_DONE
            + query("show lock_timeout"),
            count=3,
        ),
    ],
    "copy out": [
        "copy t to stdout",
        extended("copy t to stdout (format binary)") + SYNC + query("copy log to stdout"),
        fails("22012", "copy (select 1 / (3 - generate_series(1, 5))) to stdout"),
        UNPINNED,
    ],
}

SIZES = {
    "a 20 MB parameter": [extended("select $1::text", "0123456789" * 2_000_000) + SYNC],
    "a 3 MB query": [f"select length('{'x' * 3_000_000}')", UNPINNED],
    "a SET behind 1 MB of comment": [
        f"/* {'x' * 1_000_000} */ set lock_timeout = '3s'",
        B("show lock_timeout"),
        "show lock_timeout",
    ],
    "a 1 MB prepared statement": [
        parse(f"select length('{'x' * 1_000_000}')", "s") + SYNC,
        run("s") + SYNC,
    ],
    "a 1 MB error": [fails("22P02", "select repeat('x', 1000000)::int")],
    "a 100 kB setting": [
        "select length(set_config('app.tenant', repeat('x', 100000), false))",
        "select length(current_setting('app.tenant'))",
    ],
    "a 2 MB CopyData": [
        until("G", "copy t from stdin"),
        until("Z", copy_data(f"4\t{'x' * 2_000_000}\n") + COPY_DONE),
        "copy t to stdout",
    ],
    "ten thousand parameters": [
        parse("select $10000", "s", [25] * 10_000) + SYNC,
        run("s", *range(10_000)) + SYNC,
    ],
    "many rows and columns": ["select generate_series(1, 5000)", "select " + "1," * 1500 + "1"],
}

ENDINGS = {
    "cancel": [
        unread("select pg_sleep(60)"),
        SLEEPING,
        CANCEL,
        fails("57014", COLLECT),
        "select 1",
    ],
    "cancel in a transaction": [
        "begin",
        unread("select pg_sleep(60)"),
        SLEEPING,
        CANCEL,
        fails("57014", COLLECT),
        "rollback",
    ],
    "cancel in a pipeline": [
        unread(extended("select pg_sleep(60)") + extended(INSERT) + SYNC),
        SLEEPING,
        CANCEL,
        fails("57014", COLLECT),
        COUNT,
    ],
    "cancel while idle": ["select 1", CANCEL, B("select pg_sleep(0.05)")],
    "a Bind that ends early": [fails("08P01", frame("B", b"\0") + SYNC), "select 1"],
    "a Parse that ends early": [fails("08P01", frame("P", b"s\0select 1") + SYNC), "select 1"],
    "a Describe or Close of no known kind": [
        fails("08P01", frame("D", b"Xs\0") + SYNC),
        fails("08P01", frame("C", b"Xs\0") + SYNC),
    ],
    "a Sync with a body": [fails("08P01", frame("S", b"x")), "select 1"],
    "statement_timeout strikes between two messages": [
        "set statement_timeout = 500",
        unread(parse("select 777")),
        admin(
            "do $$ begin while not exists"
            " (select from pg_stat_activity where query = 'select 777' and state = 'active')"
            " loop perform pg_sleep(0.01), pg_stat_clear_snapshot(); end loop; end $$"
        ),
        B("select pg_sleep(0.8)"),
        fails("57014", until("E", FLUSH)),
        run("") + SYNC,
        retry_on_timeout("reset all"),
    ],
    # From PostgreSQL 14 on, it ends the session too.
    "a statement amid COPY": [
        fails(by_version("08P01", v14="08P01 08P01"), parse(COPY_IN) + run("") + run("") + SYNC),
        leave("close"),
        UNPINNED,
    ],
    "a Query with no end": [fails("08P01", frame("Q", b"select 1")), "select 1"],
}

CASES = QUERIES | PIPELINES | PORTALS | COPIES | SIZES | ENDINGS
