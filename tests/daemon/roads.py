"""The roads by which a statement can reach stored code without showing what that code does.

Each road ends in act(), which every database defines in its own way. `@` stands for a name that
belongs to that road alone, so that no road is found by way of another.
"""

import re
from typing import NamedTuple

from versions import cases_since


class Road(NamedTuple):
    schema: str
    statements: tuple


def road(schema, *statements):
    return Road(schema, statements)


def function(signature, body, returns="int"):
    source = f"$f$ begin {body}; end $f$"
    return f"create function {signature} returns {returns} language plpgsql as {source};"


def trigger(table, when="after insert", each="row"):
    return f"create trigger t {when} on {table} for each {each} execute function fire();"


def common_schema(effect):
    """act() has the effect. The other two call it where only their kind of function is allowed."""
    return (
        function("act()", f"{effect}; return 1")
        + function("fire()", "perform act(); return new", "trigger")
        + function("pure(n int)", "return act()", "int immutable")
    )


TABLE = "create table @ (n int);"
INSERT = "insert into @ values (1)"
CALLER = function("@()", "return act()")
DOMAIN = "create domain @_d as int check (act() = 1);"
KEYS = "create table @ (n int primary key); create table @_c (n int references @ {});"
PARTITIONS = (
    "create table @ (n int) partition by list (n); create table @_p partition of @ default;"
)
LONG = "l" * 63


def _named(name, spelling):
    return road(function(f"{name}()", "return act()"), f"select {spelling}()")


_ROADS = {
    "call": road("", "select act()"),
    "qualified call": road("", 'select PUBLIC . /* ( */ "act" ()'),
    "call in from": road("", "select * from act()"),
    "call as a column": road(
        TABLE + f"{INSERT};" + function("@_f(r @)", "return act()"), "select r.@_f from @ r"
    ),
    "nested calls": road(
        CALLER + function("@_b()", "return @()") + function("@_c()", "return @_b()"), "select @_c()"
    ),
    "mutual recursion": road(
        function("@(n int)", "return case n when 0 then act() else @_b(n) end")
        + function("@_b(n int)", "return @(n - 1)"),
        "select @_b(2)",
    ),
    "overloading": road(function("@(n int)", "return n") + CALLER, "select @()"),
    "do": road("", "do $$ begin perform act(); end $$"),
    "explain analyze": road("", "explain analyze select act()"),
    "procedure": road("create procedure @() language sql as 'select act()'", "call @()"),
    "procedure that commits": road(
        "create procedure @() language plpgsql as 'begin perform act(); commit; end'", "call @()"
    ),
    "sql function": road(
        "create function @() returns int language sql as 'select act()'", "select @()"
    ),
    **cases_since(
        14,
        {
            "begin atomic": road(
                "create function @() returns int begin atomic select act(); end", "select @()"
            ),
            "return": road("create function @() returns int return act()", "select @()"),
        },
    ),
    "argument default": road(function("@(n int default act())", "return n"), "select @()"),
    "trigger": road(TABLE + trigger("@"), INSERT),
    "statement trigger": road(TABLE + trigger("@", "before delete", "statement"), "delete from @"),
    "deferred trigger": road(
        TABLE + "create constraint trigger t after insert on @ initially deferred"
        " for each row execute function fire()",
        *("begin", INSERT, "commit"),
    ),
    "trigger condition": road(
        TABLE + "create trigger t before update on @ for each row when (act() = 0)"
        f" execute function suppress_redundant_updates_trigger(); {INSERT}",
        "update @ set n = 2",
    ),
    "trigger by a function": road(
        TABLE + trigger("@") + function("@_f()", f"{INSERT}; return 1"), "select @_f()"
    ),
    "trigger by a with query": road(TABLE + trigger("@"), f"with w as ({INSERT}) select 1"),
    **cases_since(
        15,
        {
            "trigger by merge": road(
                TABLE + trigger("@"),
                "merge into @ using (select) s on false when not matched then insert values (1)",
            )
        },
    ),
    "trigger under a view": road(
        TABLE + trigger("@") + "create view @_v as table @", "insert into @_v values (1)"
    ),
    "trigger on a view": road(
        "create view @ as select 1 n;" + trigger("@", "instead of insert"), INSERT
    ),
    "view": road("create view @ as select act()", "table @"),
    "view of a view": road(
        "create view @ as select act(); create view @_v as table @", "table @_v"
    ),
    "copy of a view": road("create view @ as select act()", "copy (table @) to stdout"),
    "rule": road(TABLE + "create rule r as on insert to @ do also select act()", INSERT),
    "rule that writes": road(
        TABLE
        + "create table @_b (n int);"
        + trigger("@_b")
        + "create rule r as on insert to @ do instead insert into @_b values (1)",
        INSERT,
    ),
    "policy": road(
        TABLE + f"{INSERT}; alter table @ enable row level security, force row level security;"
        "create policy p on @ using (act() = 1)",
        "table @",
    ),
    "policy check": road(
        TABLE + "alter table @ enable row level security, force row level security;"
        "create policy p on @ for insert with check (act() = 1)",
        INSERT,
    ),
    "column default": road("create table @ (n int, m int default act())", INSERT),
    "generated column": road(
        "create table @ (n int, m int generated always as (pure(n)) stored)", INSERT
    ),
    "check constraint": road("create table @ (n int check (act() = 1))", INSERT),
    "index expression": road(TABLE + "create index on @ (pure(n))", INSERT),
    "index predicate": road(TABLE + "create index on @ (n) where pure(n) = 1", INSERT),
    "domain": road(DOMAIN, "select 1::@_d"),
    "domain of a domain": road(DOMAIN + "create domain @ as @_d", "select cast(1 as @)"),
    "domain of a column": road(DOMAIN + "create table @ (n @_d)", INSERT),
    "domain in an array": road(DOMAIN + "create table @ (n @_d[])", "insert into @ values ('{1}')"),
    "domain in a row type": road(DOMAIN + "create type @ as (n @_d)", "select row(1)::@"),
    "domain of an argument": road(DOMAIN + function("@(n @_d)", "return 1"), "select @(1)"),
    "domain of a result": road(DOMAIN + function("@()", "return 1", "@_d"), "select @()"),
    "domain default": road(
        "create domain @_d as int default act(); create table @ (n int, m @_d)", INSERT
    ),
    "partition": road(PARTITIONS + trigger("@_p"), INSERT),
    "partitioned table": road(PARTITIONS + trigger("@"), "insert into @_p values (1)"),
    "partition key": road(
        "create table @ (n int) partition by list (pure(n));"
        "create table @_p partition of @ for values in (1)",
        INSERT,
    ),
    "child": road(
        TABLE
        + "create table @_c () inherits (@); insert into @_c values (1);"
        + trigger("@_c", "after update"),
        "update @ set n = 2",
    ),
    "delete cascade": road(
        KEYS.format("on delete cascade") + trigger("@_c", "after delete", "statement"),
        *(INSERT, "delete from @"),
    ),
    "update cascade": road(
        KEYS.format("on update cascade")
        + trigger("@_c", "after update")
        + f"{INSERT}; insert into @_c values (1)",
        "update @ set n = n + 1",
    ),
    "delete set null": road(
        KEYS.format("on delete set null") + trigger("@_c", "after update", "statement"),
        *(INSERT, "delete from @"),
    ),
    "truncate cascade": road(
        KEYS.format("") + trigger("@_c", "after truncate", "statement"), "truncate @ cascade"
    ),
    "aggregate": road(
        function("@_f(s int, n int)", "return act()")
        + "create aggregate @ (int) (sfunc = @_f, stype = int)",
        "select @(1)",
    ),
    "final function": road(
        function("@_f(s int)", "return act()")
        + "create aggregate @ (int) (sfunc = int4pl, stype = int, finalfunc = @_f)",
        "select @(1)",
    ),
    "quoted name": _named('"Odd ""name"";"', '"Odd ""name"";"'),
    "keyword as a name": _named('"select"', '"select"'),
    "long name": _named(LONG, f"{LONG}_is_cut_off"),
    "long name cut within a character": _named("é" * 31, "é" * 40),
    "non-ascii name": _named("Größe_Ü", "GRößE_Ü"),
    "unicode escapes": _named("données", r'U&"donn\00e9es"'),
}

# These have no name that a statement must use. Each gets a database of its own, since droverd may
# answer one by suspecting every statement there.
_UNNAMED_ROADS = {
    "operator": road(
        function("@(a int, b int)", "return act()")
        + "create operator ### (function = @, leftarg = int, rightarg = int)",
        "select 1###2",
    ),
    "operator behind a keyword": road(
        function("@(a int, b bool)", "return act() = 1", "bool")
        + "create operator = (function = @, leftarg = int, rightarg = bool)",
        "select 1 in (true)",
    ),
    "cast": road(
        "create type @ as enum ('a');"
        + function("@_f(n int)", "perform act(); return 'a'", "@")
        + "create cast (int as @) with function @_f",
        "select 1::@",
    ),
    "implicit cast": road(
        "create type @ as enum ('a'); create table @_t (e @); insert into @_t values ('a');"
        + function("@_f(e @)", "return act()")
        + "create cast (@ as int) with function @_f as implicit",
        "select int4abs(e) from @_t",
    ),
    "event trigger": road(
        TABLE
        + function("@_f()", "perform act()", "event_trigger")
        + "reset role; create event trigger @ on ddl_command_end execute function @_f()",
        "comment on table @ is 'a'",
    ),
}


def with_own_names(name, template):
    own = "r_" + re.sub(r"\W", "_", name)
    statements = tuple(sql.replace("@", own) for sql in template.statements)
    return Road(template.schema.replace("@", own), statements)


ROADS = {name: with_own_names(name, each) for name, each in _ROADS.items()}
UNNAMED_ROADS = {name: with_own_names(name, each) for name, each in _UNNAMED_ROADS.items()}
