"""What a file holds: itself, or what is inside it if it is compressed or an archive."""

import bz2
import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import pyarrow as pa

from mql.data.files.gate import existing_file
from mql.data.files.reading import Report
from mql.data.query import literal
from mql.data.scratch import Scratch
from mql.errors import Error
from mql.wording import did_you_mean, listing

# By a file's first bytes, since names mislead.
_SIGNATURES = {
    "sqlite": rb"SQLite format 3\0",
    "parquet": rb"PAR1\x15",
    "workbook": rb"\xd0\xcf\x11\xe0",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "gz": rb"\x1f\x8b",
    "bz2": rb"BZh\d(1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\0",
    "zst": rb"\x28\xb5\x2f\xfd",
    "tar": rb"(?s).{257}ustar(\0|  \0)",
}
_DECOMPRESSORS: dict[str, Any] = {
    "gz": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zst": lambda path: pa.input_stream(str(path), "zstd"),
}
# A workbook is a zip archive with one of these.
_WORKBOOK_PARTS = {"[Content_Types].xml", "xl/workbook.xml", "content.xml"}
# What macOS and Windows put in an archive unasked.
_LITTER = re.compile(r"(^|/)(__MACOSX/|\._|\.DS_Store$|Thumbs\.db$)")
_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
)
_MOST_LAYERS = 4


class Contents(NamedTuple):
    path: Path
    # What messages call it, with the ending of the file that was packed.
    name: str
    # One of text, workbook, sqlite and parquet.
    kind: str
    suffix: str


def contents_of(scratch: Scratch, path: str, member: str | None, report: Report) -> Contents:
    file, name = existing_file(path), path
    if not file.is_file():  # A pipe can be read only once.
        file = scratch.copy_of(file)
    for _ in range(_MOST_LAYERS):
        try:
            kind = _kind(file)
            if kind in _DECOMPRESSORS:
                with _DECOMPRESSORS[kind](file) as stream:
                    file = _copied(scratch, stream)
            elif kind in ("zip", "tar"):
                with (_zip_member if kind == "zip" else _tar_member)(file, member, name) as (inner, stream):
                    file, name, member = _copied(scratch, stream), f"{path}/{inner}", None
                report.choices.append(f"member {inner}")
            elif member is not None:
                raise Error(f"MEMBER does not apply to {name}", "it picks a file in a zip or tar archive")
            else:
                bare = re.sub(r"(\.(gz|gzip|bz2|xz|zst))+$", "", name.lower())
                return Contents(file, name, kind, PurePosixPath(bare).suffix)
        except _DAMAGE as error:
            reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
            reason = "it needs a password" if "password" in reason else reason
            hint = "check that it is whole and readable, and that there is space to unpack it"
            raise Error(f"cannot read {name}: {reason}", hint) from None
    raise Error(f"{path} is packed more than {_MOST_LAYERS - 1} times over", "unpack it first")


def first_bytes(file: Path, most: int) -> bytes:
    """For a quick look at a file that may be compressed. Nothing if it cannot be read."""
    try:
        with _DECOMPRESSORS.get(_kind(file), partial(open, mode="rb"))(file) as stream:
            return stream.read(most)
    except _DAMAGE:
        return b""


def _kind(file: Path) -> str:
    with file.open("rb") as stream:
        start = stream.read(300)
    kind = next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, start)), "text")
    if kind != "zip":
        return kind
    if not zipfile.is_zipfile(file):  # It is damaged, and the reader that its name calls for will say so.
        return "zip" if file.suffix.lower() == ".zip" else "workbook"
    with zipfile.ZipFile(file) as archive:
        return "zip" if _WORKBOOK_PARTS.isdisjoint(archive.namelist()) else "workbook"


def _copied(scratch: Scratch, stream: Any) -> Path:
    copy = scratch.file()
    with copy.open("wb") as out:
        while piece := stream.read(1 << 20):
            scratch.database.stop.check_cancelled()
            out.write(piece)
    return copy


@contextmanager
def _zip_member(file: Path, wanted: str | None, name: str) -> Iterator[tuple[str, Any]]:
    with zipfile.ZipFile(file) as archive:
        chosen = _choose([entry.filename for entry in archive.infolist() if not entry.is_dir()], wanted, name)
        with archive.open(chosen) as stream:
            yield chosen, stream


@contextmanager
def _tar_member(file: Path, wanted: str | None, name: str) -> Iterator[tuple[str, Any]]:
    with tarfile.open(file, "r:") as archive:
        chosen = _choose([entry.name for entry in archive if entry.isfile()], wanted, name)
        yield chosen, archive.extractfile(chosen)


def _choose(members: Sequence[str], wanted: str | None, name: str) -> str:
    members = [member for member in members if not _LITTER.search(member)]
    if not members:
        raise Error(f"the archive {name} is empty", "check the file and its path")
    found = [member for member in members if wanted in (None, member)]
    found = found or [member for member in members if PurePosixPath(member).name == wanted]
    if len(found) == 1:
        return found[0]
    if found:
        message = f"{name} holds {len(found):,} files: {listing(found)}"
        raise Error(message, f"LOAD one of them, as in WITH MEMBER {literal(found[0])}")
    raise Error(f"{name} has no member {wanted}", did_you_mean(str(wanted), members, f"it has {listing(members)}"))
