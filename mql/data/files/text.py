"""Bytes to text, a piece at a time."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from mql.errors import Error

MAX_LINE = 2_000_000

_ENCODINGS = (
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "cp1252",
    "cp1251",
    "cp1253",
    "cp932",
    "gb18030",
)
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_CHUNK = 1 << 20
_EVIDENCE = 1 << 18
# More NULs than this are no accident: they are half of each character, or the file is not text.
_WIDE_SHARE = 0.1
# Of ASCII below @, only digits occur within a character, in gb18030. Control codes betray a binary file.
_WORD = re.compile(rb"(?:[\x81-\xfe][0-9][\x81-\xfe][0-9]|[@-\xff\x01-\x08\x0e-\x19])+")
# chardet has no setting for which encoding is likeliest, and to it a lone £ or à is as good as Cyrillic.
# This much English outweighs a few such signs, but not a few words of another script.
_WESTERN_PRIOR = b"the name and date"


class TextFile:
    """A possibly gzipped file, read as text whose lines end in a line feed."""

    def __init__(self, path: Path, encoding: str | None, sheet: str | None = None) -> None:
        """If the file is a copy of a workbook's sheet, `sheet` names that."""
        self.path, self.name, self.is_sheet = path, sheet or str(path), sheet is not None
        self.had_nuls = False
        self.encoding = _known(encoding) if encoding else self._detect()

    def chunks(self) -> Iterator[str]:
        """Runs of whole lines."""
        return self._chunks(self.encoding, "\ufeff")

    def utf8_chunks(self) -> Iterator[bytes]:
        """The same in UTF-8. A file that is so already is passed on unchecked, which takes half the time."""
        if self.encoding in ("utf-8", "utf-8-sig"):
            return (chunk.encode("latin-1") for chunk in self._chunks("latin-1", codecs.BOM_UTF8.decode("latin-1")))
        return map(str.encode, self.chunks())

    def _chunks(self, encoding: str, byte_order_mark: str) -> Iterator[str]:
        with self._bytes() as raw:
            text = io.TextIOWrapper(raw, encoding)
            try:
                chunk = text.read(_CHUNK).removeprefix(byte_order_mark)
                while chunk:
                    begun = len(chunk) - chunk.rfind("\n") - 1
                    rest = text.readline(MAX_LINE + 1) if begun else ""
                    if begun + len(rest.rstrip("\n")) > MAX_LINE:
                        raise Error(
                            f"a line of {self.name} is longer than {MAX_LINE:,} characters", "check its line ends"
                        )
                    chunk += rest
                    if "\0" in chunk:  # Old exports pad with these.
                        if chunk.rstrip("\0\n").count("\0") > len(chunk) * _WIDE_SHARE:
                            raise self._not_text()
                        chunk, self.had_nuls = chunk.replace("\0", ""), True
                    yield chunk if chunk.endswith("\n") else chunk.removesuffix("\x1a") + "\n"
                    chunk = text.read(_CHUNK)
            except UnicodeError:
                raise Error(
                    f"{self.name} is not valid {self.encoding}, from line {self._first_bad_line()} on",
                    "name its encoding, as in LOAD ... WITH ENCODING 'cp1252'",
                ) from None

    def lines(self) -> Iterator[str]:
        return (line for chunk in self.chunks() for line in io.StringIO(chunk, newline="\n"))

    def _detect(self) -> str:
        import chardet

        evidence = self._evidence()
        found = chardet.detect(evidence, include_encodings=_ENCODINGS, max_bytes=len(evidence) + 1, compat_names=False)
        if not found["encoding"]:
            raise self._not_text()
        return found["encoding"]

    def _evidence(self) -> bytes:
        """The words beyond ASCII, once each. chardet scores only 16 kB, where digits and repeats would drown them."""
        evidence = bytearray()
        with self._bytes() as raw:
            while len(evidence) < _EVIDENCE and (chunk := raw.read(_EVIDENCE)):
                is_wide = b"\0" in chunk and chunk.rstrip(b"\0").count(0) > len(chunk) * _WIDE_SHARE
                if is_wide or (raw.tell() == len(chunk) and chunk.startswith(_BYTE_ORDER_MARKS)):  # These say it all.
                    return chunk
                chunk += raw.readline(MAX_LINE)
                if not chunk.isascii():
                    evidence += b"".join(line for line in chunk.splitlines(True) if not line.isascii())
        words = [word for word in dict.fromkeys(_WORD.findall(evidence.replace(b"\0", b""))) if not word.isascii()]
        # Its models know capitals mostly after a space, but there a lone à is a common Russian word.
        spaced = b",".join(b" " + word if len(word) > 2 else word for word in words)
        return spaced + b"," + _WESTERN_PRIOR if words else b""

    def _first_bad_line(self) -> int:
        with self._bytes() as raw:
            lines = io.TextIOWrapper(raw, self.encoding, errors="replace")
            try:
                return next((number for number, line in enumerate(lines, 1) if "\ufffd" in line), 1)
            except UnicodeError:
                return 1

    def _not_text(self) -> Error:
        return Error(f"{self.name} is not a text file", "save it as CSV, or name its ENCODING if it is text")

    @contextmanager
    def _bytes(self) -> Iterator[IO[bytes]]:
        try:
            with self.path.open("rb") as raw:
                yield cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        except (OSError, EOFError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or error
            raise Error(f"cannot read {self.name}: {reason}", "check that it is whole and readable") from None


def _known(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise Error(f"there is no encoding {encoding}", "common ones are 'utf-8', 'utf-16' and 'cp1252'") from None
    return codecs.lookup(encoding).name
