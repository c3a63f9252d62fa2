"""Bytes to text, a piece at a time."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO

from mql.data.files.reading import Report
from mql.errors import Error
from mql.wording import listing

MAX_LINE = 2_000_000

# UTF-32's come first, since one of them begins as UTF-16's does.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# chardetng gives the web's names. These mean more there than Python's codecs of the same name do.
_CODECS = {"Shift_JIS": "cp932", "EUC-KR": "cp949", "GBK": "gb18030", "Big5": "cp950", "windows-874": "cp874"}
_CHUNK = 1 << 20
# Up to the word with the 128th byte beyond ASCII. chardetng is slow, and from 137 pound signs on it answers Japanese.
_SAMPLE = re.compile(rb"(?:[\0-\x7f]*+[\x80-\xff]){1,128}+[0-\xff]*+[^\n0-\xff]?")
# More NULs than this are no accident: they are half of each character, or the file is not text.
_WIDE_SHARE = 0.1
_CONTROL_CODE = re.compile(rb"[\x01-\x08\x0e-\x19]")
_BINARY_SHARE = 0.05


class TextFile:
    """A file read as text whose lines end in a line feed."""

    def __init__(self, path: Path, encoding: str | None, name: str | None = None, is_sheet: bool = False) -> None:
        """`name` is what messages call a file that is a copy, such as that of a workbook's sheet."""
        self.path, self.name, self.is_sheet = path, name or str(path), is_sheet
        self.has_apostrophes = self._had_nuls = False
        self._sample = b""
        self.encoding = _known(encoding) if encoding else self._declared() or self._guessed()

    def chunks(self) -> Iterator[str]:
        """Runs of whole lines."""
        return self._chunks(self.encoding, "\ufeff")

    def utf8_chunks(self) -> Iterator[bytes]:
        """The same in UTF-8. A file that is so already is passed on unchecked, which takes half the time."""
        if self.encoding in ("utf-8", "utf-8-sig"):
            return (chunk.encode("latin-1") for chunk in self._chunks("latin-1", codecs.BOM_UTF8.decode("latin-1")))
        return map(str.encode, self.chunks())

    def lines(self) -> Iterator[str]:
        return chain.from_iterable(io.StringIO(chunk, newline="\n") for chunk in self.chunks())

    def guess(self) -> str | None:
        """No guess is right on every short file, so the user gets to see what any but UTF-8 makes of a few words."""
        if not self._sample or self.encoding == "utf-8":
            return None
        words = re.findall(r'[^\s,;|"]{1,30}', self._sample.decode(self.encoding, "replace"), re.ASCII)
        shown = list(dict.fromkeys(word for word in words if not word.isascii()))[:4]
        return f"guessed the encoding {self.encoding}, which gives {listing(shown)}"

    def tell(self, report: Report) -> None:
        """Once the file is read."""
        report.choices.insert(0, f"encoding {self.encoding}")
        if guess := self.guess():
            other = "cp1250" if self.encoding == "cp1252" else "cp1252"
            report.cautions.append(f"{guess} (if that is wrong, LOAD it with another, such as ENCODING '{other}')")
        if self._had_nuls:
            report.cautions.append("dropped the NUL characters that the file held")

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
                        chunk, self._had_nuls = chunk.replace("\0", ""), True
                    self.has_apostrophes |= "'" in chunk
                    yield chunk if chunk.endswith("\n") else chunk.removesuffix("\x1a") + "\n"
                    chunk = text.read(_CHUNK)
            except UnicodeError:
                if self.encoding in ("utf-16", "utf-32") and not self._declared():
                    hint = f"give ENCODING '{self.encoding}-le', which is the usual one, or '{self.encoding}-be'"
                    raise Error(f"{self.name} has no mark to show the order of its bytes", hint) from None
                raise Error(
                    f"{self.name} is not valid {self.encoding}, from line {self._first_bad_line()} on",
                    "mend that line, or name the file's encoding, as in LOAD ... WITH ENCODING 'cp1252'",
                ) from None

    def _declared(self) -> str | None:
        with self._bytes() as raw:
            start = raw.read(4)
        return next((name for mark, name in _BYTE_ORDER_MARKS.items() if start.startswith(mark)), None)

    def _guessed(self) -> str:
        from chardetng_py import detect

        lines = b""
        with self._bytes() as raw:  # Lines of ASCII read alike in all that it knows.
            while len(lines) < _CHUNK // 64 and (chunk := raw.read(_CHUNK // 16) + raw.readline(4 * MAX_LINE)):
                if not chunk.isascii():
                    lines += b"".join(line for line in chunk.splitlines(True) if not line.isascii())
        self._sample = start[0] if (start := _SAMPLE.match(lines)) else b""
        # Without a western domain to lean on, it takes a column of £1.20 for Polish.
        name = detect(self._sample, allow_utf8=True, tld=b"uk")
        if name != "UTF-8" and len(_CONTROL_CODE.findall(lines)) > len(lines) * _BINARY_SHARE:
            raise self._not_text()
        return _known(_CODECS.get(name, name))

    def _first_bad_line(self) -> int:
        with self._bytes() as raw:
            lines = io.TextIOWrapper(raw, self.encoding, errors="replace")
            try:
                return next((number for number, line in enumerate(lines, 1) if "\ufffd" in line), 1)
            except UnicodeError:  # A few codecs, such as idna, cannot replace what they fail on.
                return 1

    def _not_text(self) -> Error:
        hint = "save it as CSV, or if it is text, name its encoding, as in LOAD ... WITH ENCODING 'utf-16-le'"
        return Error(f"{self.name} is not a text file", hint)

    @contextmanager
    def _bytes(self) -> Iterator[IO[bytes]]:
        try:
            with self.path.open("rb") as raw:
                yield raw
        except OSError as error:
            raise Error(f"cannot read {self.name}: {error.strerror}", "check that it is readable") from None


def _known(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise Error(f"there is no encoding {encoding}", "common ones are 'utf-8', 'utf-16' and 'cp1252'") from None
    return codecs.lookup(encoding).name
