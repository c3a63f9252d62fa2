"""MQL runs from any checkout, on any system, whatever has become of its compiled kernels."""

import os
import subprocess
import sys

import numba
import pytest

from mql.kernels import cache as kernel_cache
from mql.kernels.jit import helper, kernel
from mql.shell import warm_up
from tests.conftest import ROOT


def doubled(number):
    return 2 * number


def flipped(saved):
    middle = len(saved) // 4
    return saved[:middle] + bytes([saved[middle] ^ 1]) + saved[middle + 1 :]


def is_read_from_the_cache():
    compiled = kernel(doubled)
    assert compiled(21) == 42
    return bool(compiled.stats.cache_hits)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    assert not is_read_from_the_cache()
    assert is_read_from_the_cache()
    return tmp_path


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        *(
            (suffix, damage)
            for suffix in ("nbi", "nbc")
            for damage in (lambda _: b"", lambda saved: saved[: len(saved) // 2], lambda saved: saved[::-1])
        ),
        ("nbc", flipped),
    ],
)
def test_a_damaged_cache_is_rebuilt(cache, suffix, damage):
    (file,) = cache.rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    assert not is_read_from_the_cache()
    assert is_read_from_the_cache()


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_cache_that_cannot_be_written_is_passed_over(cache, suffix):
    (file,) = cache.rglob(f"*.{suffix}")
    file.unlink()
    file.mkdir()  # Permissions would not stop root.
    assert not is_read_from_the_cache()
    assert not is_read_from_the_cache()


def test_cached_code_is_kept_only_while_its_module_and_those_that_it_imports_stay_the_same(tmp_path, monkeypatch):
    importing = "from mql.kernels.{} import name".format
    sources = {
        "top": importing("middle"),
        "middle": importing("low"),
        "low": "",
        "other": "",
    }
    monkeypatch.setattr(kernel_cache, "_FOLDER", tmp_path)
    monkeypatch.setattr(kernel_cache, "_imports", kernel_cache._imports.__wrapped__)

    def digest(**changes):
        for name, text in (sources | changes).items():
            (tmp_path / f"{name}.py").write_text(text)
        return kernel_cache._digest_with_imports.__wrapped__(tmp_path / "top.py")

    assert digest() == digest(other="c = 1") != digest(low="b = 1")


def test_kernels_run_with_no_folder_to_cache_them_in(monkeypatch):
    def refuse(_):
        raise PermissionError

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", refuse)
    assert not is_read_from_the_cache()


def test_a_kernel_from_the_cache_can_be_compiled_into_another(cache):
    inner = kernel(doubled)
    assert inner(4) == 8
    assert inner.stats.cache_hits
    outer = helper(lambda number: inner(number) + 1)
    assert numba.njit(lambda number: outer(number))(20) == 41
    assert "shl" in outer.inspect_llvm(outer.signatures[0])  # So it would run without the other, if it were cached.


def test_a_numba_with_other_internals_caches_kernels_in_its_own_way(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.delattr(kernel_cache, "KernelCache")
    assert not is_read_from_the_cache()
    assert is_read_from_the_cache()


def test_warming_up_does_without_nice(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import os\nvars(os).pop('nice', None)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    subprocess.run([sys.executable, "-c", "import os; assert not hasattr(os, 'nice')"], check=True)
    with warm_up.start() as compiler:
        compiler.stdin.close()
        assert compiler.wait() == 0


def test_the_checkout_needs_no_symbolic_links():
    folders = ("mql", "grammar", "examples", "docs", "tests")
    assert [path for name in folders for path in (ROOT / name).rglob("*") if path.is_symlink()] == []
