"""scripts/check-includes, on small trees."""

import subprocess

import pytest

from harness import ROOT

HEADERS = ["src/base/a.h", "src/prefork/a.h", "src/wire/a.h", "src/pq/a.h", "src/relay/a.h"]


def check(tree, files):
    for name, text in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text)
    command = [ROOT / "scripts/check-includes", tree]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == (1 if done.stderr else 0)
    return done.stderr


@pytest.mark.parametrize(
    ("file", "include", "objection"),
    [
        ("src/relay/x.c", '"wire/a.h"', ""),
        ("src/relay/x.c", "<drover/server.h>", ""),
        ("src/prefork/x.c", '"a.h"', ""),
        ("src/base/x.c", "<sys/types.h>", ""),
        ("src/wire/x.c", '"relay/a.h"', "wire must not depend on relay"),
        ("src/wire/x.c", '"../relay/a.h"', "wire must not depend on relay"),
        ("src/wire/x.c", '"pq/a.h"', "wire must not depend on pq"),
        ("src/base/x.c", "<drover/server.h>", "base must not depend on prefork"),
        ("src/proxy/x.c", '"prefork/a.h"', "only through <drover/server.h>"),
        ("src/droverd/x.c", "<drover/server.h>", "and nothing else"),
        ("include/drover/pool.h", '"base/a.h"', "only public headers"),
        ("src/novel/x.c", "<stdio.h>", "no layer"),
    ],
)
def test_includes_point_one_way(tmp_path, file, include, objection):
    files = dict.fromkeys([*HEADERS, "include/drover/server.h"], "")
    complaint = check(tmp_path, files | {file: f"#include {include}\n"})
    assert objection in complaint
    assert bool(complaint) == bool(objection)


@pytest.mark.parametrize(("size", "allowed"), [(3, True), (4, False)])
def test_a_circle_has_three_modules_at_most(tmp_path, size, allowed):
    files = {f"src/relay/m{n}.h": "" for n in range(size)}
    files |= {f"src/relay/m{n}.c": f'#include "relay/m{(n + 1) % size}.h"' for n in range(size)}
    complaint = check(tmp_path, files | {"src/relay/above.c": '#include "m0.h"'})
    assert complaint == "" if allowed else complaint.endswith("each other: m0, m1, m2, m3\n")


@pytest.mark.parametrize(("size", "allowed"), [(24, True), (25, False)])
def test_a_folder_has_24_modules_at_most(tmp_path, size, allowed):
    files = {f"src/relay/m{n}.{kind}": "" for n in range(size) for kind in "ch"}
    complaint = check(tmp_path, files)
    assert complaint == "" if allowed else "has 25 modules" in complaint
