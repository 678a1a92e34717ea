"""Machine code on disk is reused until any source that went into it changes."""

import os
import runpy
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from filelock import FileLock

import tokdata

KERNEL = """
from tokdata.added.helper import scaled
from tokdata.core.jit import kernel

@kernel
def compute(value):
    return scaled(value)
"""
HELPER = """
from tokdata.added.constant import FACTOR
from tokdata.core.jit import inlined

@inlined
def scaled(value):
    return value * FACTOR
"""


def test_an_edit_to_a_helper_or_a_constant_in_another_file_recompiles_a_kernel(tmp_path):
    package = shutil.copytree(Path(tokdata.__file__).parent, tmp_path / "tokdata", ignore=lambda *_: ["__pycache__"])
    (package / "__init__.py").write_text("")  # Importing torch would take most of the test's time.
    added = package / "added"
    added.mkdir()
    (added / "kernel.py").write_text(KERNEL)
    (added / "helper.py").write_text(HELPER)
    (added / "constant.py").write_text("FACTOR = 2")

    def result_and_cache_hits():
        script = "from tokdata.added.kernel import compute; print(compute(5), len(compute.stats.cache_hits))"
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        output = subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path, env=environment)
        return tuple(map(int, output.split()))

    assert result_and_cache_hits() == (10, 0)
    assert result_and_cache_hits() == (10, 1)
    (added / "constant.py").write_text("FACTOR = 3")
    assert result_and_cache_hits() == (15, 0)
    (added / "helper.py").write_text(HELPER.replace("value * FACTOR", "value + FACTOR"))
    assert result_and_cache_hits() == (8, 0)


def test_processes_take_turns_to_save_a_kernel(tmp_path):
    (tmp_path / "doubling.py").write_text("from tokdata.core.jit import kernel\n@kernel\ndef twice(x): return 2 * x")
    twice = runpy.run_path(str(tmp_path / "doubling.py"), run_name="__main__")["twice"]
    index = Path(twice._cache._cache_file._index_path)
    with ThreadPoolExecutor(1) as other:
        with FileLock(f"{index}.lock"):
            compiling = other.submit(twice, 2)
            assert not wait([compiling], timeout=1).done
            assert not index.exists()
        assert compiling.result() == 4
    assert index.exists()
