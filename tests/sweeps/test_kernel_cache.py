"""Kernels are recompiled if their cache files are corrupt, and are thread-safe."""

import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

from hpo_cli.jit import cache

SOURCE = """
from hpo_cli.jit.decorators import kernel

@kernel
def double(values):
    for index in range(len(values)):
        values[index] *= 2
"""


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """Return a function that imports the kernel with an empty in-memory cache, as a new process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "doubling.py").write_text(SOURCE)

    def import_kernel():
        spec = importlib.util.spec_from_file_location("doubling", tmp_path / "doubling.py")
        monkeypatch.setitem(sys.modules, "doubling", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return module.double

    return import_kernel


def is_cache_hit(double, dtype=np.float64):
    values = np.arange(3, dtype=dtype)
    double(values)
    assert values.tolist() == [0, 2, 4]
    return bool(double.stats.cache_hits)


def zero_machine_code(content):
    start = content.index(b"\x7fELF") + 64 if b"\x7fELF" in content else len(content) // 4
    return content[:start] + bytes(512) + content[start + 512 :]


def test_corrupt_cache_file_is_recompiled_and_replaced(load_kernel, tmp_path):
    assert not is_cache_hit(load_kernel())
    for suffix, corrupt in [
        ("nbi", lambda content: b""),
        ("nbc", lambda content: b""),
        ("nbi", lambda content: content[:-20]),
        ("nbc", zero_machine_code),
    ]:
        (file,) = tmp_path.rglob(f"*.{suffix}")
        file.write_bytes(corrupt(file.read_bytes()))
        assert not is_cache_hit(load_kernel())
        assert is_cache_hit(load_kernel())


def test_cache_rejects_code_for_another_signature(load_kernel, tmp_path):
    is_cache_hit(load_kernel(), np.float64)
    is_cache_hit(load_kernel(), np.int32)
    first, second = sorted(tmp_path.rglob("*.nbc"))
    first.write_bytes(second.read_bytes())
    assert not is_cache_hit(load_kernel(), np.float64)


def test_kernel_compiles_and_runs_in_concurrent_threads(load_kernel):
    double, arrays = load_kernel(), [np.ones(10_000) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda values: [double(values) for _ in range(50)], arrays))
    assert all((values == 2.0**50).all() for values in arrays)


@pytest.mark.parametrize(
    "failing_method",
    ["_CacheLocator.ensure_cache_path", "IndexDataCacheFile.save"],
    ids=["read-only", "full"],
)
def test_unwritable_cache_prints_one_warning(load_kernel, monkeypatch, capsys, failing_method):
    def raise_os_error(*arguments):
        raise OSError("cannot write")

    monkeypatch.setattr(f"numba.core.caching.{failing_method}", raise_os_error)
    cache._warn_unwritable_cache.cache_clear()
    assert not is_cache_hit(load_kernel()) and not is_cache_hit(load_kernel())
    assert capsys.readouterr().err.count("NUMBA_CACHE_DIR") == 1
