"""The Debian packages, made from the build that holds $DROVERD and unpacked outside the tree."""

import shutil
from pathlib import Path

import pytest
from built import LIBRARIES, build_beside_droverd

from harness import ROOT, HarnessError, TempDir, pg_program, run

# What pg_enc makes of "probe secret" with this key.
AES_KEY, AES_SECRET = "sample key", "AESgDMgFlbovhiYZAh5QDEuZQ=="


@pytest.fixture
def build_tree():
    return build_beside_droverd("droverd", *LIBRARIES)


def files_under(root):
    return {str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir()}


def check_libraries_are_found(work, libdir):
    """pkg-config's and CMake's files know where the packages have put the rest."""
    root = work / "both"
    for name in ("libdrover0", "libdrover-dev"):
        shutil.copytree(work / name, root, symlinks=True, dirs_exist_ok=True)
    env = {"PKG_CONFIG_PATH": str(root / libdir / "pkgconfig")}
    for variable, file in (("libdir", "libdrover-proxy.so"), ("includedir", "drover/proxy.h")):
        directory = run(["pkg-config", f"--variable={variable}", "drover-proxy"], env=env).strip()
        assert Path(directory, file).exists()
    (work / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.21)\nproject(outside C)\n"
        "find_package(Drover REQUIRED COMPONENTS pq proxy)\n"  # which checks that the files exist
    )
    run(["cmake", "-S", work, "-B", work / "build", f"-DCMAKE_PREFIX_PATH={root}/usr"])


def test_the_packages_hold_a_daemon_that_serves_pgbench(build_tree, drover, own_postgres, tmp_path):
    run(["cpack", "--config", build_tree / "CPackConfig.cmake", "-B", tmp_path])
    packages = {path.name.split("_")[0]: path for path in tmp_path.glob("*.deb")}
    assert packages.keys() == {"droverd", "libdrover0", "libdrover-dev"}
    for name, package in packages.items():
        run(["dpkg-deb", "--raw-extract", package, tmp_path / name])
    held = {name: files_under(tmp_path / name) for name in packages}
    assert all(f"usr/share/doc/{name}/copyright" in held[name] for name in packages)
    assert "usr/include/drover/server.h" in held["libdrover-dev"]
    assert "usr/share/doc/libdrover-dev/examples/guard.c" in held["libdrover-dev"]
    libdir = "usr/lib/" + run(["dpkg-architecture", "-qDEB_HOST_MULTIARCH"]).strip()
    assert {f"{libdir}/libdrover{name}.so.0" for name in ("", "-pq", "-proxy")} <= held[
        "libdrover0"
    ]
    assert "E: " not in run(["lintian", "--fail-on", "error", *packages.values()], timeout=300)
    check_libraries_are_found(tmp_path, libdir)

    root = tmp_path / "droverd"
    assert "libssl3" in run(["dpkg-deb", "--field", packages["droverd"], "Depends"])
    settings = {f"/{path}" for path in held["droverd"] if path.startswith("etc/")}
    assert set((root / "DEBIAN/conffiles").read_text().split()) == settings
    unit = root / "usr/lib/systemd/system/droverd.service"
    assert "ExecStart=/usr/bin/droverd " in unit.read_text()
    assert "droverd stop -m drain" in unit.read_text()
    assert "ListenStream=127.0.0.1:9999" in unit.with_suffix(".socket").read_text()
    page = tmp_path / "droverd.1"
    page.write_text(run(["zcat", root / "usr/share/man/man1/droverd.1.gz"]))
    assert "connection pooler" in run(["groff", "-man", "-Tascii", page])

    backend = own_postgres()
    server = drover(
        backend, binary=root / "usr/bin/droverd", include=root / "etc/drover/drover.conf"
    )
    run([pg_program("pgbench"), "-i", "-q", server.dsn()])
    report = run([pg_program("pgbench"), "-c", "3", "-t", "20", server.dsn()])
    assert "processed: 60/60" in report


def test_installing_writes_only_under_the_prefix(build_tree):
    with TempDir("install") as stage:
        command = ["cmake", "--install", build_tree, "--prefix", "/chosen"]
        run(["env", f"DESTDIR={stage.path}", *command])
        installed = files_under(stage.path)
    assert {"chosen/bin/droverd", "chosen/share/doc/droverd/examples/drover.conf"} <= installed
    assert all(path.startswith("chosen/") for path in installed)


def test_the_usual_build_is_fortified(tmp_path):
    run(["cmake", "-G", "Ninja", "-S", ROOT, "-B", tmp_path])
    log = "src/base/CMakeFiles/drover_base.dir/log.c.o"
    run(["cmake", "--build", tmp_path, "--target", log])
    assert "__vsnprintf_chk" in run(["nm", tmp_path / log])


def test_a_service_finds_its_key_beside_the_settings(drover, tmp_path):
    """AES secrets are refused without a key. One in the home directory comes first."""
    secret = {"health_check_password": AES_SECRET}
    server = drover(env={"HOME": "/nonexistent"})
    server.configure(secret)
    assert server.control("reload").returncode == 1
    server.configure(files={".pgpoolkey": AES_KEY})
    assert server.control("reload").returncode == 0

    check = [server.binary, "--check", "-f", server.config_file]
    assert "is valid" in run(check, env={"HOME": str(tmp_path)})
    (tmp_path / ".pgpoolkey").write_text("another key")
    (tmp_path / ".pgpoolkey").chmod(0o600)
    with pytest.raises(HarnessError, match="health_check_password"):
        run(check, env={"HOME": str(tmp_path)})
