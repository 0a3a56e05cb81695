"""examples/guard.c, built outside the tree in each way that the manual gives, and then used."""

import re
import shutil
import subprocess

import pytest
from built import LIBRARIES, build_beside_droverd
from logins import PASSWORD, Guarded

from harness import ROOT, Process, droverd_binary, free_port, pg_program, run
from harness.ports import is_listening

GUARD = ROOT / "examples/guard.c"
HEAD = "cmake_minimum_required(VERSION 3.21)\nproject(outside C)\n"
# The engine has functions of these names too.
CLASHING = "int client_new(void) { return 0; } int log_about, pool_get, buffer_free;\n"


def cached(name):
    cache = (droverd_binary().parent / "CMakeCache.txt").read_text()
    return re.search(f"^{name}:\\w+=(.*)", cache, re.MULTILINE)[1]


def compiler():
    sanitizers = cached("DROVER_SANITIZE")
    return [cached("CMAKE_C_COMPILER"), *([f"-fsanitize={sanitizers}"] if sanitizers else [])]


@pytest.fixture(scope="module")
def libdir(tmp_path_factory):
    tree, prefix = build_beside_droverd(*LIBRARIES), tmp_path_factory.mktemp("prefix")
    for part in ("libraries", "development"):
        run(["cmake", "--install", tree, "--prefix", prefix, "--component", part])
    return prefix / cached("CMAKE_INSTALL_LIBDIR")


def build_with_pkg_config(libdir, source, program):
    env = {"PKG_CONFIG_PATH": str(libdir / "pkgconfig")}
    flags = run(["pkg-config", "--cflags", "--libs", "drover-proxy"], env=env).split()
    run([*compiler(), "-Wall", "-Werror", source, *flags, f"-Wl,-rpath,{libdir}", "-o", program])
    return program


def build_with_cmake(work, body, *options):
    shutil.copy(GUARD, work)
    (work / "CMakeLists.txt").write_text(HEAD + body)
    run(["cmake", "-G", "Ninja", "-S", work, "-B", work / "build", *options])
    run(["cmake", "--build", work / "build", "-j2"], timeout=600)
    return work / "build"


def check_guard(program, backend, *settings, user="app"):
    """Returns its log."""
    port, work = free_port(), program.parent
    command = [program, port, backend.host, backend.port, "num_init_children=3", *settings]
    dsn = f"host=localhost port={port} user={user} password='{PASSWORD}' dbname=app"
    with Process([*command, f"unix_socket_directories={work}"], work / f"{port}.log") as guard:
        guard.wait_until(lambda: is_listening(port), "to listen")
        commands = ["create temp table t ()", "/* x */ Drop Table t", "select count(*) from t"]
        psql = [pg_program("psql"), "-XAtq", "-vVERBOSITY=verbose", dsn]
        done = subprocess.run(
            [*psql, *(f"-c{sql}" for sql in commands)], capture_output=True, text=True, check=False
        )
        assert done.stdout == "0\n"
        assert done.stderr == f"ERROR:  42501: {user} may not drop tables here\n"
        (work / "script").write_text("begin;\nselect pg_sleep(0.002);\nend;\n")
        for protocol in ("simple", "prepared"):
            options = ["-n", "-c2", "-t5", "-M", protocol, "-f", work / "script"]
            assert "processed: 10/10" in run([pg_program("pgbench"), *options, dsn])
        guard.popen.terminate()
        assert guard.wait_until_gone() == 0
        log = guard.log()
    durations = re.findall(r"duration: ([\d.]+) ms  statement: select pg_sleep", log)
    assert len(durations) == 20 and min(map(float, durations)) >= 2
    assert "failed statement: /* x */ Drop Table t" in log and "Sanitizer" not in log
    return log


def test_it_is_short_and_the_manual_quotes_it():
    source = GUARD.read_text()
    assert len(source.splitlines()) <= 80
    for page in ("README.md", "docs/library.md"):
        snippets = re.findall(r"```c\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
        assert snippets[-1] in source, page


def test_against_an_installed_copy(libdir, postgres, tmp_path):
    guard = build_with_pkg_config(libdir, GUARD, tmp_path / "guard")
    with Guarded() as backend:
        backend.add_role("ann")
        assert "serialize_accept" in check_guard(guard, backend, "serialize_accept=on", user="ann")
    mistake = subprocess.run([guard, "x", "y", "1"], capture_output=True, text=True, check=False)
    assert mistake.returncode == 1 and "invalid value 'x' for port" in mistake.stderr

    (tmp_path / "own.c").write_text(CLASHING)
    body = "find_package(Drover REQUIRED COMPONENTS proxy)\n"
    for name in ("proxy", "proxy_static"):
        body += f"add_executable(with_{name} guard.c own.c)\n"
        body += f"target_link_libraries(with_{name} Drover::{name})\n"
    cc, *flags = compiler()
    options = [f"-DCMAKE_C_COMPILER={cc}", f"-DCMAKE_C_FLAGS={' '.join(flags)}"]
    build = build_with_cmake(tmp_path, body, f"-DDrover_DIR={libdir}/cmake/Drover", *options)
    assert "libdrover-proxy.so.0" in run(["readelf", "-d", build / "with_proxy"])
    assert "libdrover" not in run(["readelf", "-d", build / "with_proxy_static"])
    check_guard(build / "with_proxy_static", postgres, "pool_mode=transaction")

    # droverd itself needs nothing but the header.
    droverd = build_with_pkg_config(libdir, ROOT / "src/droverd/main.c", tmp_path / "droverd")
    assert run([droverd, "--version"]) == run([droverd_binary(), "--version"])

    header = re.sub(
        r"/\*.*?\*/|typedef[^;]*;",
        "",
        (ROOT / "include/drover/proxy.h").read_text(),
        flags=re.DOTALL,
    )
    for options in (["-D", libdir / "libdrover-proxy.so"], [libdir / "libdrover-proxy.a"]):
        names = run(["nm", "--defined-only", "--extern-only", "-j", *options]).split()
        exported = {name for name in names if not name.startswith("_")}
        assert exported == set(re.findall(r"\b(drover_\w+)\(", header))


def test_through_fetch_content(postgres, tmp_path):
    body = f"""
        include(FetchContent)
        FetchContent_Declare(Drover SOURCE_DIR {ROOT})
        FetchContent_MakeAvailable(Drover)
        add_executable(guard guard.c)
        target_link_libraries(guard PRIVATE Drover::proxy)
    """
    build = build_with_cmake(tmp_path, body)
    check_guard(build / "guard", postgres)
    run(["cmake", "--install", build, "--prefix", tmp_path / "prefix"])
    assert not (tmp_path / "prefix").exists()
