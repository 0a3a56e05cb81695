"""Real drivers and tools with their default settings, with more clients than backends."""

import asyncio
import concurrent.futures
import re
from pathlib import Path

import asyncpg
import psycopg
import pytest
from servers import Database
from traffic import tool

from harness import pg_version, run

CLIENTS, ROUNDS, POOL_SIZE = 8, 10, 3
IDS = range(1, CLIENTS + 1)
PASSWORD = "open-sesame"
PROGRAMS = Path(__file__).parent / "drivers"
JDBC_JAR = "/usr/share/java/postgresql.jar"


@pytest.fixture(scope="module")
def guarded_postgres(identity):
    with Database(hba=["hostssl all all 127.0.0.1/32 scram-sha-256"], tls=identity) as database:
        database.sql(f"alter role app password '{PASSWORD}'")
        yield database


class Site:
    """A droverd, and a superuser's way past it to an empty schema."""

    def __init__(self, server, postgres):
        self.server, self.ask = server, postgres.ask
        self.url = f"postgresql://app:{PASSWORD}@{server.host}:{server.port}/app"
        self.ask(
            "drop schema if exists site cascade; create schema site authorization app;"
            "drop table if exists numbers; set role app; create table numbers (n int)"
        )

    def tool(self, name, *arguments, **options):
        return tool(name, self.server, *arguments, PGPASSWORD=PASSWORD, **options).stdout

    def expect_every_round(self):
        """Each client inserts its number once in each round."""
        rows = self.ask("select n, count(*) from numbers where n > 0 group by n order by n")
        assert rows == [(str(n), str(ROUNDS)) for n in IDS]


@pytest.fixture(params=["session", "transaction", "transaction-tls-scram"])
def site(request, drover, postgres, tls_settings):
    settings = {"pool_mode": request.param.split("-")[0]}
    if request.param.endswith("scram"):
        postgres = request.getfixturevalue("guarded_postgres")
        settings |= tls_settings | {"files": {"pool_passwd": f"app:TEXT{PASSWORD}\n"}}
    server = drover(
        postgres, num_init_children=CLIENTS + 1, num_workers=3, pool_size=POOL_SIZE, **settings
    )
    return Site(server, postgres)


def test_psql(site, tmp_path):
    (tmp_path / "in").write_text("".join(f"{n}\n" for n in range(20_000)))
    script = rf"""
        \copy numbers from '{tmp_path}/in'
        \copy (select n from numbers order by n) to '{tmp_path}/out'
        \d numbers
        set timezone = 'Asia/Tokyo';
        \set FETCH_COUNT 7
        select count(*), current_setting('timezone') from numbers;
        \unset FETCH_COUNT
        \lo_import '{tmp_path}/in'
        \lo_export :LASTOID '{tmp_path}/blob'
    """
    output = site.tool("psql", "-XAtq", "-v", "ON_ERROR_STOP=1", stdin=script)
    assert output.splitlines() == ["n|integer|||", "20000|Asia/Tokyo"]
    assert len({(tmp_path / name).read_text() for name in ("in", "out", "blob")}) == 1


def test_pg_dump_and_pg_restore(site, tmp_path):
    def dump():
        # Newer versions wrap a dump in a random key.
        return re.sub(r"\\(un)?restrict .*", "", site.tool("pg_dump", "--schema=site"))

    site.ask(
        "set role app; create table site.a (id serial primary key, v text);"
        "insert into site.a (v) select md5(n::text) || 'é' from generate_series(1, 5000) n;"
        "create table site.b as table site.a; create view site.v as table site.b"
    )
    before = dump()
    assert before.count("é") == 10_000
    site.tool("pg_dump", "--schema=site", "--format=directory", "--jobs=2", "-f", tmp_path / "dump")
    site.ask("drop schema site cascade; create schema site authorization app")
    site.tool(
        "pg_restore", "--schema=site", "--jobs=2", "--exit-on-error", "-d", "app", tmp_path / "dump"
    )
    assert dump() == before
    assert site.tool("psql", "-XAtc", "select count(*) from numbers") == "0\n"


def test_pgbench(site, tmp_path):
    def pgbench(*arguments):
        return site.tool("pgbench", *arguments, PGOPTIONS="-c search_path=site")

    def load(*arguments):
        output = pgbench("-n", "-c", CLIENTS, "-j", CLIENTS, "-t", ROUNDS, *arguments)
        assert f"processed: {CLIENTS * ROUNDS}/{CLIENTS * ROUNDS}" in output

    pipeline = tmp_path / "pipeline.sql"
    pipeline.write_text(
        "\\startpipeline\n"
        "update pgbench_branches set bbalance = bbalance + :client_id;\n"
        "select bbalance from pgbench_branches;\n"
        "update pgbench_branches set bbalance = bbalance - :client_id;\n"
        "\\endpipeline\n"
    )
    pgbench("--initialize", "--unlogged-tables")
    for protocol in ("simple", "extended", "prepared"):
        load("-M", protocol)
    if pg_version() >= 14:
        for protocol in ("extended", "prepared"):
            load("-M", protocol, "-f", pipeline)
    load("--connect", "--select-only")
    (sums,) = site.ask(
        "set search_path = site; select (select sum(abalance) from pgbench_accounts),"
        " (select sum(tbalance) from pgbench_tellers),"
        " (select sum(bbalance) from pgbench_branches),"
        " sum(delta), count(*) from pgbench_history"
    )
    assert sums == (*[sums[0]] * 4, str(3 * CLIENTS * ROUNDS))


def psycopg_client(url, number):
    with psycopg.connect(url) as connection:
        connection.execute("select set_config('app.tenant', %s, false)", [str(number)])
        connection.commit()
        for turn in range(ROUNDS):
            # From its fifth use the driver prepares a statement; a rollback deallocates all.
            sql = f"select %s + {number}, current_setting('app.tenant')"
            assert connection.execute(sql, [turn]).fetchall() == [(turn + number, str(number))]
            with connection.pipeline():
                connection.cursor().executemany("insert into numbers values (%s)", [[number], [0]])
            with connection.cursor().copy("copy numbers from stdin") as copy:
                copy.write_row([0])
            with connection.cursor("on_the_server") as cursor:
                assert cursor.execute("select %s", [number]).fetchall() == [(number,)]
            connection.commit()
            if turn % 7 == 6:
                with pytest.raises(psycopg.errors.DivisionByZero):
                    connection.execute("select 1 / %s", [0])
                connection.rollback()


def test_psycopg(site):
    with concurrent.futures.ThreadPoolExecutor(CLIENTS) as threads:
        list(threads.map(psycopg_client, [site.url] * CLIENTS, IDS))
    site.expect_every_round()


async def asyncpg_client(pool, number):
    for turn in range(ROUNDS):
        # The pool resets a connection with a query of its own at each release.
        async with pool.acquire() as connection:
            await connection.execute(f"set app.tenant = '{number}'")
            statement = await connection.prepare(
                f"select $1::int + {number}, current_setting('app.tenant')"
            )
            assert tuple(await statement.fetchrow(turn)) == (turn + number, str(number))
            await connection.executemany("insert into numbers values ($1)", [[number], [0]])
            await connection.copy_records_to_table("numbers", records=[[0]])
            async with connection.transaction():
                rows = connection.cursor("select generate_series(1, 5)", prefetch=2)
                assert [row[0] async for row in rows] == [1, 2, 3, 4, 5]
    async with pool.acquire() as connection:
        with pytest.raises(TimeoutError):
            await connection.execute("select pg_sleep(60)", timeout=0.2)
        assert await connection.fetchval("select $1::int", number) == number


def test_asyncpg(site):
    async def main():
        async with asyncpg.create_pool(site.url, min_size=CLIENTS, max_size=CLIENTS) as pool:
            await asyncio.gather(*(asyncpg_client(pool, number) for number in IDS))

    asyncio.run(main())
    site.expect_every_round()


def test_jdbc(site):
    url = (
        f"jdbc:postgresql://{site.server.host}:{site.server.port}/app?user=app&password={PASSWORD}"
    )
    quick_start = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    run(["java", *quick_start, "-cp", JDBC_JAR, PROGRAMS / "Jdbc.java", url, CLIENTS, ROUNDS])
    site.expect_every_round()


def test_node_postgres(site):
    run(["node", PROGRAMS / "node_postgres.js", site.url, CLIENTS, ROUNDS])
    site.expect_every_round()
