"""droverd's options, --check, its admin commands, and a pgpool-II user's files."""

import contextlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import client
import pytest
import wire

from harness import ROOT, TempDir, droverd_binary, format_settings, free_port, is_listening

DEBIAN_FILE = Path("/usr/share/pgpool2/pgpool.conf")


@pytest.fixture
def home():
    with TempDir("options") as directory:
        yield directory.path


def droverd(*args, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [droverd_binary(), *map(str, args)]
    return subprocess.run(command, text=True, timeout=60, check=False, **streams | options)


@contextlib.contextmanager
def detached(home, *args):
    """A daemon started in `home`, with its log there."""
    log = home / "log"
    with log.open("a") as output:
        started = droverd(*args, cwd=home, stdout=output, stderr=output)
    assert started.returncode == 0, log.read_text()
    try:
        yield log
    finally:
        stopped = droverd(*args, "-m", "fast", "stop", cwd=home)
    assert stopped.returncode == 0, stopped.stderr
    assert "Sanitizer" not in log.read_text()


def value(port, sql, **options):
    with client.connect(port, **options) as connection:
        return connection.value(sql)


def test_version():
    assert re.fullmatch(r"droverd \d+\.\d+\.\d+\n", droverd("--version").stdout)


def test_the_man_page_has_what_help_has():
    text = droverd("--help").stdout
    words = set(re.findall(r"--[a-z-]+|(?<=\.\.\. )[a-z]+", text))
    assert {"--check", "--config-file", "reload"} <= words
    page = (ROOT / "docs/droverd.1").read_text().replace("\\-", "-")
    assert [word for word in words if word not in page] == []


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["--nonsense"], "--nonsense"),
        (["-f"], "requires an argument"),
        (["restart"], "unknown command 'restart'"),
        (["stop", "reload"], "one command at a time"),
        (["-m", "gently", "stop"], "smart, drain, fast or immediate"),
    ],
)
def test_a_mistake_on_the_command_line(args, complaint):
    result = droverd("-f", "/dev/null", "-c", "pid_file_name=", *args)
    assert (result.returncode, result.stdout) == (2, "")
    assert complaint in result.stderr


@pytest.mark.parametrize("action", ["--check", "-n"])
def test_every_problem_is_reported_at_once(home, action):
    (home / "a.conf").write_text("prot = 1\nmax_pool = 0\nenable_pool_hba on\nlogdir = '/x'\n")
    (home / "pool_hba.conf").write_text("\nhost all all all ldap\n")
    (home / "pool_passwd").write_text("a:b\nc:AEShush!\n")
    result = droverd(action, "-f", home / "a.conf", "-c", "pool_size=x")
    assert result.returncode == 1
    places = re.findall(r"^(error|warning): (?:\S*/)?(.+?): ", result.stderr, re.MULTILINE)
    assert sorted(places) == [
        ("error", "a.conf:1"),
        ("error", "a.conf:2"),
        ("error", "option -c"),
        ("error", "pool_hba.conf:2"),
        ("error", "pool_passwd:2"),
        ("warning", "a.conf:4"),
    ]
    assert "hush" not in result.stderr


def test_a_missing_file_is_an_error(home):
    for args in (["--check"], ["stop", "-c", "unix_socket_directories=" + str(home)]):
        result = droverd("-f", home / "absent.conf", *args)
        assert result.returncode == 1
        assert "absent.conf: No such file" in result.stderr


def without_comment_marks(text):
    return re.sub(r"(?m)^#(\w+ ?= ?[^ ])", r"\1", text)


def test_the_sample_files_are_valid_with_every_line_in_force(home):
    shutil.copy(ROOT / "conf/pool_hba.conf", home)
    (home / "a.conf").write_text(without_comment_marks((ROOT / "conf/drover.conf").read_text()))
    result = droverd("--check", "-f", home / "a.conf", "-c", "enable_pool_hba=on")
    assert (result.returncode, result.stderr) == (0, "")


def test_each_setting_of_debians_pgpool_is_either_ours_or_warned_of(home):
    assert droverd("--check", "-f", DEBIAN_FILE).returncode == 0
    text = without_comment_marks(DEBIAN_FILE.read_text())
    (home / "a.conf").write_text(text)
    result = droverd("--check", "-f", home / "a.conf")
    assert result.returncode == 0, result.stderr
    names = {name.lower() for name in re.findall(r"(?m)^(\w+) ?=", text)}
    ours = set(re.findall(r"(?m)^\| `([a-z_]+)", (ROOT / "docs/settings.md").read_text()))
    lacking = {name for name in names if name.rstrip("012") not in ours} - {"socket_dir"}
    assert len(lacking) > 100
    assert set(re.findall(r"(\w+) is ignored", result.stderr)) == lacking


def test_what_pgpool_would_do_otherwise_is_warned_of(home, tls_settings, authority):
    nodes = {"backend_hostname1": "other", "backend_port1": 5432, "backend_weight1": 1}
    settings = tls_settings | {"ssl_ca_cert": authority.cert, "backend_port0": 5432} | nodes
    (home / "a.conf").write_text(format_settings(settings))
    result = droverd("--check", "-f", home / "a.conf")
    assert result.returncode == 0, result.stderr
    assert "verify-ca" in result.stderr
    assert "load_balance_mode is off by default" in result.stderr
    result = droverd("--check", "-f", home / "a.conf", "-c", "backend_sslmode=prefer")
    assert "verify-ca" not in result.stderr


def test_a_production_setup_of_pgpool_serves_as_it_is(home, own_postgres):
    primary = own_postgres(hba=["host all all 127.0.0.1/32 scram-sha-256"])
    primary.sql("alter role app password 'a #b '", "alter role other password 'probe secret'")
    port = free_port()
    with primary.standby() as standby:
        cluster = {"port": port, "backend_port0": standby.port, "backend_port1": primary.port}
        files = {
            "pgpool.conf": (Path(__file__).parent / "pgpool/pgpool.conf").read_text(),
            "cluster.conf": format_settings(cluster),
            "pool_hba.conf": "host all all 127.0.0.1/32 md5\n",
            "pool_passwd": "\napp:TEXTa #b \n",
        }
        for name, text in files.items():  # as Notepad saves them
            (home / name).write_text("\ufeff" + text.removesuffix("\n"), newline="\r\n")
        (home / "key").touch(0o600)
        (home / "key").write_text("sample key\n")
        with detached(home, "-f", "pgpool.conf", "-k", "key", "-D") as log:
            assert value(port, "select inet_server_port()", password="a #b ") == str(primary.port)
            assert (home / "pgpool.pid").exists()
            assert "disable_load_balance_on_write is ignored" in log.read_text()
            assert "probe secret" not in log.read_text()


def test_relative_paths_survive_detaching_reload_and_upgrade(home, postgres):
    port = free_port()
    (home / "etc").mkdir()
    file = home / "etc/a.conf"
    settings = {"port": port, "backend_port0": postgres.port, "unix_socket_directories": "."}
    file.write_text(format_settings(settings | {"num_init_children": 2, "enable_pool_hba": True}))
    (home / "rules").write_text("host all app all trust\n")
    args = ["-f", "etc/a.conf", "-a", "rules"]
    pid_file = home / f"etc/droverd.{port}.pid"
    with detached(home, *args):
        first = pid_file.read_text()
        with pytest.raises(wire.ServerError):
            value(port, "select 1", user="other")
        (home / "rules").write_text("host all all all trust\n")
        assert droverd("reload", "-f", file, cwd="/").returncode == 0
        assert value(port, "select current_user", user="other") == "other"
        assert droverd("upgrade", "-f", file, cwd="/").returncode == 0
        assert pid_file.read_text() != first
        assert value(port, "select current_user", user="other") == "other"

        # A broken file is refused, and does not keep the daemon from being stopped.
        file.write_text(file.read_text() + "max_pool = none\n")
        for command in ("reload", "upgrade"):
            result = droverd(command, "-f", file)
            assert result.returncode == 1
            assert "a.conf:6: invalid value 'none' for max_pool" in result.stderr
            assert value(port, "select 1") == "1"
    assert not is_listening(port)
    assert os.listdir(home / "etc") == ["a.conf"]
    assert droverd("stop", "-f", file).returncode == 1


def test_options_alone_are_enough(home, postgres):
    port = free_port()
    settings = {"port": port, "backend_port0": postgres.port, "unix_socket_directories": home}
    args = [f"-c{name}={text}" for name, text in (settings | {"num_init_children": 1}).items()]
    # An installed /etc/drover/drover.conf would be read, and is none of this test's business.
    if Path("/etc/drover/drover.conf").exists():
        args += ["-f", "/dev/null"]
    with detached(home, *args):
        assert value(port, "select 1", host=home) == "1"


def test_a_reload_says_what_needs_a_restart(drover, mode):
    server = drover()
    port = server.port
    server.configure(
        {"port": free_port(), "enable_pool_hba": True},
        files={"pool_hba.conf": "host all other all trust\n"},
    )
    assert droverd("reload", "-f", server.config_file).returncode == 0
    server.settings["port"] = port
    assert server.log().count("port needs a restart") == 1
    assert server.value("select current_user", user="other") == "other"
    with pytest.raises(wire.ServerError):
        server.connect()


def test_reserved_connections_refuse_instead_of_queueing(drover):
    server = drover(num_init_children=3, reserved_connections=1)
    served = [server.connect(), server.connect()]
    with pytest.raises(wire.ServerError) as refusal:
        server.connect()
    assert refusal.value.sqlstate == "53300"
    assert [each.value("select 1") for each in served] == ["1", "1"]


@pytest.mark.parametrize(
    ("mistake", "answer"),
    [
        ("pool_size = many", "no server is running"),
        ("min_pool_size = 99\npool_mode = transaction", "no server is running"),
        ("port = many", "cannot tell which daemon"),
        ("prot = 6432", "cannot tell which daemon"),
        ("include 'missing.conf'", "cannot tell which daemon"),
    ],
)
def test_only_a_mistake_that_may_hide_the_port_keeps_commands_back(home, mistake, answer):
    (home / "drover.conf").write_text(f"unix_socket_directories = '.'\n{mistake}\n")
    assert answer in droverd("-f", home / "drover.conf", "stop").stderr


def test_a_failed_start_is_explained_although_the_log_goes_to_syslog(drover):
    server = drover()
    done = droverd("-f", server.config_file, "-c", "log_destination=syslog")
    assert done.returncode == 1
    assert "already running" in done.stderr


def test_a_suspect_function_that_cannot_match_is_warned_of(drover):
    server = drover(suspect_functions="fine, set_tenant(text)")
    server.wait_for_log("the entry 'set_tenant(text)' of suspect_functions")
    server.reload(suspect_functions="app.*")
    server.wait_for_log("the entry 'app.*' of suspect_functions")
    checked = server.control("--check")
    assert checked.returncode == 0
    assert "'app.*' of suspect_functions matches no ordinary name: wildcards" in checked.stderr
