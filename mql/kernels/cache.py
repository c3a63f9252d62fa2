"""The cache of compiled kernels: numba's, made safe against damage, races and changes in other modules.

This is the only code that builds on numba's internals.
"""

import hashlib
import pickle
import re
import sys
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite.binding import get_host_cpu_name, parse_assembly, parse_bitcode
from numba.core import caching

_FOLDER = Path(__file__).parent


def completion_mark() -> Path | None:
    """A file beside the cached kernels, to be made once all are compiled. None if nothing can be cached."""
    with suppress(RuntimeError):
        sources = _digest(_FOLDER.rglob("*.py"))
        build = (sources, numba.__version__, sys.version, get_host_cpu_name())
        return Path(KernelCache(completion_mark).cache_path) / f"compiled-{_number(build)}"
    return None


class _CacheFile(caching.IndexDataCacheFile):
    """A damaged file counts as a missing one, so the kernel is compiled and saved again."""

    def save(self, key: Any, data: Any) -> None:
        # The base class takes the first free number and writes the index first. A second process, or an exit
        # in between, could then leave a key pointing at another's code.
        name = self._data_name(_number(key))
        self._save_data(name, data)
        self._save_index(self._load_index() | {key: name})

    def _load_index(self) -> Any:
        with suppress(Exception):  # Unpickling damaged bytes can raise anything.
            return dict(super()._load_index())
        return {}

    def _save_data(self, name: str, data: Any) -> None:
        code = self._dump(data)
        with self._open_for_write(self._data_path(name)) as file:
            file.write(code + _checksum(code))

    def _load_data(self, name: str) -> Any:
        # Damaged machine code would load without complaint, and then crash or compute something else.
        saved = Path(self._data_path(name)).read_bytes()
        code, checksum = saved[:-4], saved[-4:]
        return pickle.loads(code) if code and checksum == _checksum(code) else None


class _Packing(caching.CompileResultCacheImpl):
    """A kernel's LLVM bitcode is parsed only when another is compiled that calls it.

    numba parses it on loading, just to list its names, which takes half the time and megabytes for a large kernel.
    So it gets a stub with the one name that it looks up.
    """

    def reduce(self, cres: Any) -> Any:
        match payload := super().reduce(cres):
            case (name, "object", (machine_code, bytes(bitcode))), *rest:
                stub = parse_assembly(f'define void @"{cres.fndesc.llvm_cpython_wrapper_name}"() {{ ret void }}')
                return zlib.compress(bitcode), ((name, "object", (machine_code, stub.as_bitcode())), *rest)
        return None, payload

    def rebuild(self, target_context: Any, payload: Any) -> Any:
        bitcode, compiled = payload[0], super().rebuild(target_context, payload[1])
        if bitcode:
            compiled.library._get_module_for_linking = lambda: parse_bitcode(zlib.decompress(bitcode))
        return compiled


class KernelCache(caching.FunctionCache):
    _impl_class = _Packing

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # numba looks only at the kernel's own file, and would keep old code for a helper from another.
        self._sources = _digest_with_imports(Path(function.__code__.co_filename))
        self._cache_file = _CacheFile(self.cache_path, self._impl.filename_base, self._sources)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return (*super()._index_key(sig, codegen), self._sources)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # The base class first loads the whole compiler (0.15 s), which finished code does not need.
        with suppress(Exception):  # Whatever is wrong with the cache, compiling still works.
            return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            self._save_overload(sig, data)


def _checksum(code: bytes) -> bytes:
    return zlib.crc32(code).to_bytes(4)


def _number(key: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:8])


@cache
def _digest_with_imports(module: Path) -> str:
    """Of a module, and of all in this folder that it imports, directly or not."""
    found, waiting = set[Path](), {module}
    while waiting:
        found |= waiting
        waiting = {imported for path in waiting for imported in _imports(path)} - found
    return _digest(found)


@cache
def _imports(module: Path) -> list[Path]:
    """An import from a package counts as one of all its modules."""
    names = re.findall(rb"from mql\.kernels([\w.]*) import", module.read_bytes())
    paths = (_FOLDER.joinpath(*name.decode().split(".")) for name in names)
    return [file for path in paths for file in (path.glob("*.py") if path.is_dir() else [path.with_suffix(".py")])]


def _digest(modules: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(modules))).hexdigest()
