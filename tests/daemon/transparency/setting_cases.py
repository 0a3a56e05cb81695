"""Scripts on settings and roles, which follow a client and never pin it."""

from versions import by_version
from wire import SYNC, extended, parse, query, run

from .script import PINNED, UNPINNED, B, C, admin, by, fails, leave, login, retry_on_timeout

SET = "set lock_timeout = '3s'"
SHOW = "show lock_timeout"
# A custom setting that anyone once set on a backend reads '' there, not NULL: a stated limit.
TENANT = "select coalesce(current_setting('app.tenant', true), '')"
WHO = "select current_user, session_user"
ONE_SECOND = login(options="-c lock_timeout=1s")


def private(change, look):
    """A makes the change and sees it; B does not."""
    return [change, look, B(look), look]


SPELLINGS = {
    "plain": SET,
    "upper case": "SET SESSION LOCK_TIMEOUT TO 3000;",
    "quoted": 'set"lock_timeout"=3000',
    "after comments": f"/* a /* nested */ ' */ -- '\n{SET}",
    "after a comment that ends in CR": f"-- x\r{SET}",
    "after a string": f"select 'it''s', 'a\\'; {SET}",
    "after an escape string": f"select E'\\''; {SET}; -- '",
    "after a continued escape string": f"select E'a'\n'\\''; {SET}; -- '",
    "after dollar quotes": f"select $a$ $$ ' $a$; {SET}",
    "after a name with dollars": f"select 1 as a$b$; {SET}",
    "after a quoted name": f'select 1 as "\'"""; {SET}',
    "set_config": "select pg_catalog.set_config('lock_timeout', '3s', false)",
    "set_config, quoted": "select \"set_config\" /**/ ('lock_timeout', '3s', 'f')",
    "set_config in FROM": "select * from SET_CONFIG('lock_timeout', '3s', not true)",
    "set_config with a computed scope": "select set_config('lock_timeout', '3s', true and false)",
    "set_config with a null scope": "select set_config('lock_timeout', '3s', null)",
    "set_config in an insert": "insert into t select 4, set_config('lock_timeout', '3s', false)",
    "set_config after a local one": (
        "select set_config('work_mem', '9MB', true), set_config('lock_timeout', '3s', false)"
    ),
    "set_config with bound values": extended(
        "select set_config($1, $2, $3)", "lock_timeout", "3s", "f"
    )
    + SYNC,
    "update of pg_settings": "update pg_settings set setting = '3000' where name = 'lock_timeout'",
    "extended": extended(SET) + SYNC,
}

VALUES = {
    "statement_timeout": "'1min'",
    "search_path": 'elsewhere, "a, b", "$user"',
    "application_name": "'it''s \\ \"x\"; --'",
    "timezone": "'Asia/Tokyo'",
    "datestyle": "german",
    "intervalstyle": "iso_8601",
    "extra_float_digits": "-2",
    "work_mem": "'4MB'",  # the built-in default, which the database overrides
    "random_page_cost": "1.125",
    "enable_seqscan": "off",
    "default_transaction_read_only": "on",
    "default_transaction_isolation": "'repeatable read'",
    "client_min_messages": "error",
    "bytea_output": "escape",
    "standard_conforming_strings": "off",
    "temp_tablespaces": "''",
}

CUSTOM_SPELLINGS = {
    "SET": "set app.tenant = 'a'",
    "SET, quoted": 'set "app" . "tenant" to \'a\'',
    "SET, quoted as one": "set session \"app.tenant\" to 'a'",
    "set_config": "select set_config('app.tenant', 'a', false)",
    "set_config, dollar quoted": "select set_config($x$app.tenant$x$::text, 'a', false)",
    "a bound value": extended("select set_config('app.tenant', $1, false)", "a") + SYNC,
    "a bound name": extended("select set_config($2, $1, false)", "a", "app.tenant") + SYNC,
}

CHANGES = {
    **{f"SET: {name}": private(step, SHOW) for name, step in SPELLINGS.items()},
    **{
        f"SET {name}": private(f"set {name} = {value}", f"show {name}")
        for name, value in VALUES.items()
    },
    # A backend keeps the first spelling of a name that it sees, so this one has a name of its own.
    "a custom setting in mixed case": [
        'set "app"."Mixed" to 1',
        B("select 1"),
        "select current_setting('app.mixed')",
    ],
    **{f"custom setting: {name}": private(step, TENANT) for name, step in CUSTOM_SPELLINGS.items()},
    "SET TIME ZONE": private("set time zone interval '-3:30' hour to minute", "show timezone"),
    "SET SCHEMA": private("set schema 'elsewhere'", "table t"),
    "SET XML OPTION": private("set xml option document", "show xmloption"),
    "SET SESSION CHARACTERISTICS": private(
        "set session characteristics as transaction"
        " isolation level serializable, read only, deferrable",
        "show transaction_isolation; show transaction_read_only; show transaction_deferrable",
    ),
    "an empty search_path, as pg_dump sets": [
        "select pg_catalog.set_config('search_path', '', false)",
        fails("42P01", "table t"),
        B("table t"),
        "show search_path",
    ],
    "SET after a backslash, with old string syntax": [
        "set standard_conforming_strings = off; set escape_string_warning = off",
        *private(f"select '\\''; {SET}; -- '", SHOW),
        *private("set app.tenant = 'a\\\\b'", TENANT),
    ],
    "a change of string syntax, and a SET that needs it, in one write": [
        "set escape_string_warning = off",
        query("set standard_conforming_strings = off")
        + query("select '\\''; set app.user_id = 7; -- '"),
        "show app.user_id",
        query("reset all") + query("select '\\'; set app.a.b = 8; -- '"),
        "show app.a.b",
    ],
    "deferrable transactions by default hold up nobody": [
        B("begin isolation level serializable; insert into log values (1)"),
        "set session characteristics as transaction"
        " isolation level serializable, read only, deferrable",
        C(login(search_path="elsewhere")),
        C("table t"),
        B("commit"),
    ],
    "a prepared SET counts at each run": [
        parse(SET, "s") + SYNC,
        SHOW,
        run("s") + SYNC,
        SHOW,
        "reset all",
        run("s") + SYNC,
        B(SHOW),
        SHOW,
    ],
    "a prepared set_config names another setting at each run": [
        parse("select set_config($1, $2, false)", "s") + SYNC,
        run("s", "app.tenant", "a") + SYNC,
        run("s", "app.user_id", "7") + SYNC,
        run("s", "lock_timeout", "3s") + SYNC,
        "show app.tenant; show app.user_id; show lock_timeout",
    ],
    "two clients, two values": [
        SET,
        B("set lock_timeout = '4s'; set work_mem = '9MB'"),
        *[f"{SHOW}; show work_mem", B(f"{SHOW}; show work_mem"), C(f"{SHOW}; show work_mem")] * 2,
    ],
    "a SET and its use in one write": [
        query(SET) + query(SHOW) + query("begin") + query("set lock_timeout = '4s'"),
        query("rollback") + extended(SHOW) + SYNC + query("reset all") + query(SHOW),
    ],
    "a SET that is refused": [
        SET,
        fails("22023", "set lock_timeout = 'x'"),
        fails("42704", "set nope = 1"),
        fails("42501", "set log_statement = 'all'"),
        fails("55P02", "set port = 1"),
        SHOW,
    ],
    "SET that is rolled back": [SET, "begin; set lock_timeout = '4s'", SHOW, "rollback", SHOW],
    "SET that is committed later": ["begin", SET, "select 1", B(SHOW), "commit", B(SHOW), SHOW],
    "SET that an error undoes": [
        fails("22012", f"{SET}; select 1/0"),
        SHOW,
        fails("22012", extended(SET) + extended("select 1/0") + SYNC),
        SHOW,
        fails("22012", f"{SET}; commit; select 1/0"),
        SHOW,
    ],
    "SET and savepoints": [
        f"begin; {SET}; savepoint p; set lock_timeout = '4s'; set timezone = 'Asia/Tokyo'",
        "rollback to p",
        "commit",
        f"{SHOW}; show timezone",
    ],
    "SET before a chained transaction": [f"begin; {SET}", "commit and chain", "rollback", SHOW],
    "SET LOCAL": [
        "begin; set local lock_timeout = '4s'; set local timezone = 'Asia/Tokyo'",
        "select set_config('app.tenant', 'a', true)",
        f"{SHOW}; {TENANT}",
        "commit",
        f"{SHOW}; {TENANT}",
        "set local lock_timeout = '4s'",
        SHOW,
    ],
    "SET, then SET LOCAL": [f"begin; {SET}; set local lock_timeout = '4s'; commit", SHOW],
    "SET TRANSACTION and SET CONSTRAINTS": [
        "begin; set transaction isolation level serializable, read only;"
        " set constraints all deferred",
        "commit",
        "show transaction_isolation",
        "insert into log values (1)",
    ],
    "RESET in its spellings": [
        step
        for sql in (
            "reset lock_timeout",
            "reset all",
            "set lock_timeout to default",
            "discard all",
            "select set_config('lock_timeout', null, false)",
        )
        for step in (SET, sql, SHOW)
    ],
    "RESET of custom settings": [
        "set app.tenant = 'a'; set app.a.b = 'c'",
        "reset app.tenant",
        f"{TENANT}; show app.a.b",
        "set app.tenant = 'a'",
        "reset all",
        TENANT,
    ],
    "RESET that is rolled back": [SET, "begin; reset all", SHOW, "rollback", SHOW],
    "statement_timeout of 1 ms": [
        "set lock_timeout = '3s'; set statement_timeout = 1",
        # With no rows: the timeout could strike before or after their description.
        fails("57014", "insert into log select 1 from pg_sleep(60)"),
        B("select pg_sleep(0.02)"),
        UNPINNED,
        fails("57014", "insert into log select 1 from pg_sleep(60)"),
        retry_on_timeout("set statement_timeout = 0"),
        SHOW,
    ],
    "a search_path that hides the catalog": [
        admin(
            "create view elsewhere.pg_settings as select 1;"
            " do $$ begin execute 'create function elsewhere.set_' || 'config(text, text, bool)'"
            " || ' returns text language sql as ''select null''';"
            " end $$; create function elsewhere.current_setting(text) returns text"
            " language sql as $$ select 'hidden' $$;"
            " create function elsewhere.never(text, text) returns bool"
            " language sql as 'select false';"
            " create operator elsewhere.="
            " (function = elsewhere.never, leftarg = text, rightarg = text)"
        ),
        "set search_path = elsewhere, pg_catalog",
        *private(SET, SHOW),
        "show search_path",
    ],
    "chatty settings add no notices": [
        "set client_min_messages = debug1; set debug_print_parse = off",
        SET,
        "select 1",
        SHOW,
    ],
    "a driver's routine SETs pin nobody": [
        *(
            by(f"client {n}", f"set extra_float_digits = 3; set application_name = 'n{n}'")
            for n in range(9)
        ),
        by("client 0", UNPINNED),
        *(by(f"client {n}", "show application_name") for n in range(9)),
    ],
}

ENCODINGS = {
    "client_encoding": [
        "set client_encoding = 'LATIN1'",
        "select chr(233)",
        B("select chr(233)"),
        query(b"select length('\xe9')"),
        "set names 'UTF8'",
        "select chr(233)",
    ],
    "a value in LATIN1": [
        login(client_encoding="LATIN1"),
        *private(query(b"set app.tenant = 'caf\xe9'"), TENANT),
        "set client_encoding = 'UTF8'",
        TENANT,
    ],
    # Not search_path: PostgreSQL 18 reports that, and loops for ever if it cannot convert it.
    "a value that the client's encoding lacks": [
        "set app.tenant = '日本'; set local_preload_libraries = '日本'",
        "set client_encoding = 'LATIN1'",
        B(TENANT),
        "select length(current_setting('app.tenant'))",
        UNPINNED,
        "reset client_encoding",
        f"{TENANT}; show local_preload_libraries",
    ],
    "a value in SJIS that ends in a backslash byte": [
        login(client_encoding="SJIS"),
        *private(query(b"select E'\x95\x5c'; set app.tenant = '\x95\x5c'; -- '"), TENANT),
    ],
    "SQL_ASCII": [login(client_encoding="SQL_ASCII"), *private("set app.tenant = 'é'", TENANT)],
}

ROLES = {
    "SET ROLE": [*private("set role reader", WHO), fails("42501", "table log"), "reset role", WHO],
    "a role with an odd name": private('set role "Rôle ""x"""', WHO),
    "a role by set_config": [
        *private("select set_config('role', 'reader', false)", WHO),
        "set role none",
        WHO,
    ],
    "a role outlives RESET ALL, not DISCARD ALL": [
        "set role reader",
        "reset all",
        WHO,
        "discard all",
        WHO,
    ],
    "a role that is local or rolled back": [
        "begin; set local role reader; commit",
        WHO,
        "begin; set role reader; rollback",
        WHO,
    ],
    "a role at startup": [
        login(options="-c role=reader"),
        WHO,
        B(WHO),
        "set role app",
        WHO,
        "reset role",
        WHO,
    ],
}

SUPERUSER_CASES = {
    "a reported value that the client's encoding lacks": [
        'set session authorization "Rôle ""x"""',
        "set client_encoding = 'KOI8R'",
        # PostgreSQL 13 fails to report the role again after droverd has read the session's state.
        *by_version([PINNED], v14=[]),
        B("select 1"),
        "select length(session_user)",
        "show client_encoding",
    ],
    "session authorization": [
        *private("set session authorization app", WHO),
        "show is_superuser",
        "reset all",
        WHO,
        "reset session authorization",
        WHO,
    ],
    "session authorization and a role": [
        "set session authorization app; set role reader",
        B("set role other"),
        WHO,
        B(WHO),
        C(WHO),
        "discard all",
        WHO,
    ],
    "a superuser's setting, kept under a lesser role": [
        "set session_replication_role = replica",
        "set role reader",
        B("show session_replication_role"),
        f"show session_replication_role; {WHO}",
    ],
    "a superuser's setting, kept under a lesser authorization": [
        "set session_replication_role = replica; set session authorization app",
        B("set session_replication_role = local"),
        f"show session_replication_role; {WHO}",
        B("show session_replication_role"),
    ],
    "a setting that a lesser role cannot read": [
        "set dynamic_library_path = '$libdir:/nowhere'; set role reader",
        B("show dynamic_library_path"),
        "reset role",
        "show dynamic_library_path",
    ],
    "a setting that can be made only at startup": [
        login(options="-c ignore_system_indexes=on"),
        "show ignore_system_indexes",
        leave("terminate"),
        "show ignore_system_indexes",
    ],
}

RESETS = {
    "RESET": "reset lock_timeout",
    "RESET ALL": "reset all",
    "DEFAULT": "set lock_timeout to default",
    "a null set_config": "select length(set_config('lock_timeout', null, false)) > 0",
}

STARTUP = {
    **{
        f"a startup setting after {name}{where}": [ONE_SECOND, SET, *steps, SHOW, B(SHOW), SHOW]
        for name, sql in RESETS.items()
        for where, steps in {
            "": [sql],
            " in one write": [query(sql) + query(SHOW)],
            " in a transaction": ["begin", sql, SHOW, "commit"],
            " that is rolled back": ["begin", sql, SHOW, "rollback"],
        }.items()
    },
    "a startup setting after DISCARD ALL": [
        login(options="-c lock_timeout=1s", application_name="mine", TimeZone="Asia/Tokyo"),
        f"{SET}; set application_name = 'changed'",
        "discard all",
        SHOW,
        extended("discard all") + SYNC + extended(f"{SHOW}") + SYNC,
    ],
    "a startup setting after RESET in one segment": [
        ONE_SECOND,
        SET,
        extended("reset all") + extended(SHOW) + SYNC,
    ],
    "a startup setting after SET LOCAL TO DEFAULT": [
        ONE_SECOND,
        SET,
        "begin; set local lock_timeout to default",
        SHOW,
        "commit",
        SHOW,
    ],
    "a startup setting is set to the server's default": [
        ONE_SECOND,
        "set lock_timeout = 0",
        SHOW,
        "reset work_mem",
        SHOW,
    ],
    "RESET of another setting leaves a changed startup setting": [
        ONE_SECOND,
        SET,
        "reset work_mem",
        SHOW,
        "begin; reset work_mem",
        SHOW,
        "commit",
    ],
    "RESET ALL, then SET, in one query": [ONE_SECOND, f"reset all; {SET}", SHOW],
    "RESET ALL leaves the isolation open": [
        ONE_SECOND,
        "begin",
        "reset all",
        "set transaction isolation level serializable",
        "commit",
    ],
    "RESET ALL before an error in a transaction": [
        ONE_SECOND,
        SET,
        fails("22012", "begin; reset all; select 1/0"),
        "rollback",
        SHOW,
    ],
    "RESET ALL that is committed before a transaction fails or is rolled back": [
        ONE_SECOND,
        fails("22012", "reset all; commit; begin; select 1/0"),
        "rollback",
        SHOW,
        "reset all; commit; begin",
        "rollback",
        SHOW,
    ],
    "a startup setting after RESET in a DO block": [
        ONE_SECOND,
        SET,
        "do $$ begin reset all; end $$",
        SHOW,
    ],
    "a custom startup setting": [
        login(options="-c app.tenant=a"),
        TENANT,
        B(TENANT),
        "set app.tenant = 'b'",
        "reset all",
        TENANT,
    ],
    "a startup encoding after RESET ALL": [
        login(client_encoding="LATIN1"),
        "reset all",
        "select chr(233)",
        "discard all",
        "select chr(233)",
    ],
    "startup settings are reported as the server spells them": [
        login(
            datestyle="german",
            timezone="asia/tokyo",
            client_encoding="latin-1",
            application_name="é",
        ),
        B(login(client_encoding="'utf-8'", IntervalStyle="SQL_STANDARD")),
        C(login()),
        "select '2020-01-02 00:00+0'::timestamptz",
    ],
    "the same startup settings twice": [
        login(timezone="asia/tokyo"),
        "set timezone = 'Europe/Oslo'",
        leave("terminate"),
        login(timezone="asia/tokyo"),
        "show timezone",
    ],
    "the next client has other startup settings": [
        login(application_name="first", options="-c lock_timeout=1s"),
        SHOW,
        leave("terminate"),
        login(application_name="second"),
        f"{SHOW}; show application_name",
        leave("terminate"),
        login(),
        "reset all",
        f"{SHOW}; show application_name",
    ],
    "the syntax of options": [
        login(
            options=r" -clock_timeout=1s --work-mem=9MB -c search_path=a,\ b -c app.tenant=\\='z'"
        ),
        f"{SHOW}; show work_mem; show search_path; {TENANT}",
    ],
    "a parameter beats options, and the last option wins": [
        login(lock_timeout="2s", options="-c lock_timeout=1s -c work_mem=8MB -c WORK_MEM=9MB"),
        f"{SHOW}; show work_mem",
    ],
    "a startup list keeps its quotes": [
        login(search_path='"a, b", Elsewhere'),
        "show search_path; table t",
        "reset all",
        "table t",
    ],
    "empty startup values": [
        login(options="", application_name="", search_path=""),
        "show search_path",
    ],
    "single-letter options": [login(options="-e -S 9000"), "show datestyle; show work_mem"],
    **{
        f"a refused startup setting: {name}": [fails(code, login(**startup))] * 2 + [B(SHOW)]
        for name, code, startup in [
            ("unknown", "42704", {"nope": "1"}),
            ("a bad value", "22023", {"options": "-c lock_timeout=x"}),
            ("a bad encoding", "22023", {"client_encoding": "nope"}),
            ("a superuser's", "42501", {"options": "-c log_statement=all"}),
            ("the server's", "55P02", {"options": "-c port=1"}),
            ("no value", "42601", {"options": "-c lock_timeout"}),
            ("no option", "42601", {"options": "nonsense"}),
            ("after a good one", "22023", {"lock_timeout": "1s", "work_mem": "x"}),
        ]
    },
    "an unknown protocol option": [
        "select 1",
        leave("terminate"),
        login(**{"_pq_.nope": "1"}),
        "select 1",
    ],
}

CASES = CHANGES | ENCODINGS | ROLES | STARTUP
