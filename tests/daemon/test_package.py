"""The Debian packages, made from the build that holds $DROVERD and unpacked outside the tree."""

import pytest

from harness import TempDir, droverd_binary, pg_program, run


@pytest.fixture
def build_tree():
    tree = droverd_binary().parent
    targets = ["droverd", "drover", "drover_pq", "drover_pq_static"]
    run(["cmake", "--build", tree, "--target", *targets])
    return tree


def files_under(root):
    return {str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir()}


def test_the_packages_hold_a_daemon_that_serves_pgbench(build_tree, drover, own_postgres, tmp_path):
    run(["cpack", "--config", build_tree / "CPackConfig.cmake", "-B", tmp_path])
    packages = {path.name.split("_")[0]: path for path in tmp_path.glob("*.deb")}
    assert packages.keys() == {"droverd", "libdrover0", "libdrover-dev"}
    for name, package in packages.items():
        run(["dpkg-deb", "--raw-extract", package, tmp_path / name])
    held = {name: files_under(tmp_path / name) for name in packages}
    assert all(f"usr/share/doc/{name}/copyright" in held[name] for name in packages)
    assert "usr/include/drover/server.h" in held["libdrover-dev"]
    assert any(path.endswith("/libdrover-pq.so.0") for path in held["libdrover0"])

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
