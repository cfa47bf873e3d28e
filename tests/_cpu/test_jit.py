import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
from lightning_gnn._cpu.jit import kernel

@kernel
def double(x):
    return 2 * x

print(double(4), sum(double.stats.cache_hits.values()))
"""


@pytest.mark.slow
def test_a_kernel_is_cached_and_a_damaged_cache_is_compiled_again(tmp_path):
    """It also pins the private attribute of Numba by which our cache is put in."""
    Path("program.py").write_text(PROGRAM)

    def result_and_hits():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, "program.py"], env=environment).split()

    assert [result_and_hits(), result_and_hits()] == [[b"8", b"0"], [b"8", b"1"]]
    for file in Path("cache").rglob("*.nbc"):
        file.write_bytes(file.read_bytes()[:100])
    assert result_and_hits() == [b"8", b"0"]
