"""The functions, views and triggers of random scripts, and the DDL that changes them.

Whatever they set is named in their source, so none may pin a client, apart from PINNING.
"""

from versions import by_version


def _returning(value):
    """A body that the server keeps as a tree, where it can."""
    return by_version(f"language sql as $$ select {value} $$", v14=f"return {value}")


SCHEMA = f"""
    create function public.enter(who text) returns text
        {_returning("set_config('app.tenant', who, false)")};
    create function public.visit(who text) returns text language sql
        as $$ select set_config('app.tenant', who, true) $$;
    create function public.be_patient() returns text language plpgsql
        as $$ begin set lock_timeout = '4s'; return 'patient'; end $$;
    create function public.changing(who text) returns text {_returning("who")};
    create function public.around(who text) returns text language plpgsql
        as $$ begin return public.changing(who); end $$;
    create function public.attempt(who text) returns text language plpgsql as $$
        begin perform public.enter(who); return 1 / 0;
        exception when division_by_zero then return 'undone'; end $$;
    create procedure public.arrive(who text) language sql as 'select public.around(who)';
    create function public.greet() returns trigger language plpgsql
        as $$ begin perform public.enter(new.who); return new; end $$;
    create table public.guests (who text, note text);
    create view public.lobby as select 'nobody' who;
    grant all on public.guests, public.lobby to public;

    create function public.take(key int) returns bool {_returning("pg_try_advisory_lock(key)")};
    create function public.give_back(key int) returns bool {_returning("pg_advisory_unlock(key)")};
    create procedure public.make_mine() language plpgsql
        as 'begin create temp table mine as select 1; end';
    create procedure public.subscribe() language plpgsql as 'begin listen quiet; end'
"""

# In these, {} is a tenant.
READS = (
    *(
        f"select public.{name}('{{}}')"
        for name in ("enter", "visit", "changing", "around", "attempt")
    ),
    "select public.be_patient()",
    "select * from public.lobby",
)
USES = (*READS, "call public.arrive('{}')", *["insert into public.guests values ('{}')"] * 2)

# In these, {} is the client's own lock.
PINNING = (
    "select public.take({})",
    "select public.give_back({})",
    "call public.make_mine()",
    "call public.subscribe()",
)

_RESULTS = ("{}", "public.enter({})", "public.visit({})", "public.be_patient()")
_UNTRIGGER = "drop trigger if exists greeting on public.guests"
_GREET = "on public.guests {} for each row execute function public.greet()"
DDL = (
    *(
        template.format(result.format(argument))
        for result in _RESULTS
        for template, argument in (
            (
                "create or replace function public.changing(who text) returns text "
                + _returning("{}"),
                "who",
            ),
            ("create or replace view public.lobby as select {} who", "'lobby'::text"),
            ("alter table public.guests alter note set default {}", "'default'::text"),
        )
    ),
    _UNTRIGGER,
    f"{_UNTRIGGER}; create trigger greeting before insert {_GREET.format('')}",
    f"{_UNTRIGGER}; create constraint trigger greeting after insert "
    + _GREET.format("initially deferred"),
)
