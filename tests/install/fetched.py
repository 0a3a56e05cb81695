"""FetchContent from a git URL builds libdrover alone, on a machine that has only libevent."""

import os
import shutil
import tempfile
from pathlib import Path

from outside import ROOT, build_consumer, run


def make_repository(repository):
    """From the working tree, and without what such a build must not need."""
    for part in ("cmake", "include", "src"):
        shutil.copytree(ROOT / part, repository / part)
    shutil.copy(ROOT / "CMakeLists.txt", repository)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    run("git", "init", "-q", "-b", "main", cwd=repository)
    run("git", "add", ".", cwd=repository)
    run("git", *identity, "commit", "-q", "-m", "Snapshot", cwd=repository)


def main():
    with tempfile.TemporaryDirectory(prefix="drover-fetch-") as directory:
        work = Path(directory)
        make_repository(work / "repository")
        packages = work / "pkgconfig"
        packages.mkdir()
        system = Path(run("pkg-config", "--variable=pcfiledir", "libevent_core").strip())
        shutil.copy(system / "libevent_core.pc", packages)
        build = build_consumer(
            work,
            f"-DDROVER_GIT=file://{work}/repository",
            "-DCMAKE_DISABLE_FIND_PACKAGE_OpenSSL=ON",
            "--no-warn-unused-cli",
            env={**os.environ, "PKG_CONFIG_LIBDIR": str(packages), "PKG_CONFIG_PATH": ""},
        )
        built = {path.name for path in (build / "_deps/drover-build").glob("*drover*")}
        assert "libdrover.so" in built and not {"droverd", "libdrover-pq.so"} & built, built
        run("cmake", "--install", build, "--prefix", work / "prefix")
        installed = [path.name for path in (work / "prefix").rglob("*") if not path.is_dir()]
        assert installed == ["echo_static"], installed


if __name__ == "__main__":
    main()
