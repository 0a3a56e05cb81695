"""`cmake --install --prefix` gives all that a user needs, and it works after being moved."""

import os
import re
import tempfile
from pathlib import Path

from outside import ECHO, ROOT, build_consumer, check_echo, run

VERSIONS = r"""
#include <drover/pool.h>
#include <stdio.h>
#if DROVER_VERSION_NUMBER >= 100
int main(void)
{
    printf("%s %d %d\n", DROVER_VERSION_STRING, DROVER_VERSION_NUMBER, drover_version());
}
#endif
"""


def install(work):
    build, prefix = work / "build", work / "first"
    options = ["-DDROVER_BUILD_DAEMON=OFF", "-DCMAKE_BUILD_TYPE=None", "-DCMAKE_INSTALL_LIBDIR=lib"]
    options += ["-DDROVER_BUILD_PROXY=OFF"]  # tests/daemon/test_guard.py installs that
    run("cmake", "-G", "Ninja", "-S", ROOT, "-B", build, *options)
    run("cmake", "--build", build, "-j2")
    run("cmake", "--install", build, "--prefix", prefix)
    for path in (build / "install_manifest.txt").read_text().splitlines():
        assert Path(path).is_relative_to(prefix), path
    build.rename(work / "gone")
    return prefix.rename(work / "moved")


def check_headers(prefix, flags):
    headers = sorted(path.name for path in (prefix / "include/drover").iterdir())
    assert headers == sorted(path.name for path in (ROOT / "include/drover").iterdir())
    strict = ["-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only"]
    for header in headers:
        for compiler in (["cc", "-xc", "-std=c99"], ["c++", "-xc++", "-std=c++11"]):
            run(*compiler, *strict, *flags, "-", input=f"#include <drover/{header}>\n")


def symbols(*arguments):
    lines = run("nm", "--defined-only", "--extern-only", *arguments).splitlines()
    return {line.split()[2] for line in lines if len(line.split()) == 3}


def check_symbols(prefix):
    """Exactly what the headers declare is exported, and even internal names have the prefix."""
    headers = (prefix / "include/drover").iterdir()
    text = "".join(path.read_text() for path in headers if path.name != "proxy.h")
    code = re.sub(r"/\*.*?\*/|typedef[^;]*;", "", text, flags=re.DOTALL)
    exported = set()
    for name in ("libdrover", "libdrover-pq"):
        dynamic = run("readelf", "-d", prefix / f"lib/{name}.so")
        assert f"soname: [{name}.so.0]" in dynamic
        assert "NODELETE" in dynamic  # detached threads may outlast a dlclose()
        exported |= symbols("-D", prefix / f"lib/{name}.so")
        for symbol in symbols(prefix / f"lib/{name}.a"):
            assert symbol.startswith("drover_"), symbol
    declared = set(re.findall(r"\b(drover_\w+)\(", code))
    assert exported == declared, exported ^ declared


def check_snippets(work, flags):
    """The docs' C compiles. A whole program brings its own includes, and links."""
    headers = ("drover/pq.h", "drover/proxy.h", "drover/server.h")
    headers += ("signal.h", "stdio.h", "string.h", "unistd.h")
    for page in ("library.md", "pool.md"):
        snippets = re.findall(r"```c\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
        assert len(snippets) >= 3
        for snippet in snippets:
            part = [] if "int main(" in snippet else ["-c", *(f"-include{h}" for h in headers)]
            options = ["-Wall", "-Werror", "-Wno-unused-function", "-o", work / "snippet", *part]
            run("cc", *options, "-xc", "-", *flags, input=snippet)


def check_pkg_config(work, prefix):
    env = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}

    def flags(*arguments):
        return run("pkg-config", *arguments, env=env).split()

    check_headers(prefix, flags("--cflags", "drover-pq"))
    check_snippets(work, flags("--cflags", "--libs", "drover-pq"))
    program, loader = work / "echo", {"LD_LIBRARY_PATH": str(prefix / "lib")}
    run("cc", "-xc", "-", "-o", program, *flags("--cflags", "--libs", "drover"), input=VERSIONS)
    (version,) = flags("--modversion", "drover")
    number = "".join(part.zfill(2) for part in version.split(".")).lstrip("0")
    assert run(program, env=loader).split() == [version, number, number]
    run("cc", ECHO, "-o", program, *flags("--cflags", "--libs", "drover"))
    check_echo(program, loader)
    run("c++", "-xc++", ECHO, "-o", program, *flags("--cflags", "--libs", "drover"))
    check_echo(program, loader)
    static = ["-Wl,-Bstatic", *flags("--static", "--cflags", "--libs", "drover"), "-Wl,-Bdynamic"]
    run("cc", ECHO, "-o", program, *static)
    check_echo(program)
    evented = ROOT / "examples/evented_echo.c"
    run("cc", evented, "-o", program, *flags("--cflags", "--libs", "drover", "libevent_core"))
    check_echo(program, loader)


def main():
    with tempfile.TemporaryDirectory(prefix="drover-install-") as directory:
        work = Path(directory)
        prefix = install(work)
        check_symbols(prefix)
        check_pkg_config(work, prefix)
        build_consumer(work, f"-DCMAKE_PREFIX_PATH={prefix}")


if __name__ == "__main__":
    main()
