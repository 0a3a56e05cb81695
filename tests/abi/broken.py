"""scripts/check-abi names each kind of break, in a copy of the tree that has them all."""

import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PARTS = ("bench/pool", "cmake", "examples", "include", "scripts", "src", "tests/abi")

# What to replace in the headers and sources, and what the check must then say.
BREAKS = [
    ("DROVER_MAX_NOTE 16384", "DROVER_MAX_NOTE 8192", "+DROVER_MAX_NOTE 8192"),
    ("drover_serialize { ", "drover_serialize { DROVER_NEW, ", "+DROVER_SERIALIZE_ON 2"),
    ("void *context, void **resource", "void *context, void **resource, ...", "drover_pool_new"),
    ("int drover_server_port(", "short drover_server_port(", "drover_server_port"),
    ("bool drover_session_has_tls(", "int drover_session_has_tls(", "drover_session_has_tls"),
    ("drover_pq_own_reset(", "drover_pq_own_clear(", "drover_pq_own_reset"),
]


def main():
    with tempfile.TemporaryDirectory(prefix="drover-abi-") as directory:
        copy = Path(directory)
        for part in PARTS:
            shutil.copytree(ROOT / part, copy / part)
        shutil.copy(ROOT / "CMakeLists.txt", copy)
        for path in [*copy.glob("include/drover/*.h"), *copy.glob("src/*/*.c")]:
            text = path.read_text()
            for old, new, _ in BREAKS:
                text = text.replace(old, new)
            path.write_text(text)
        done = subprocess.run(
            [copy / "scripts/check-abi"], capture_output=True, text=True, check=False
        )
    report = done.stdout + done.stderr
    assert done.returncode == 1, report
    assert done.stderr.count("the ABI differs") == 4, report
    for _, _, complaint in BREAKS:
        assert complaint in done.stdout, (complaint, report)


if __name__ == "__main__":
    main()
