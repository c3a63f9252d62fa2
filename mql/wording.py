"""Putting values into words for messages and screens."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

# The characters that would drive a terminal, as the inside of a class that both Python and RE2 read.
CONTROL = "\\x00-\\x1f\\x7f-\\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069"
_CONTROL = re.compile(rf"[{CONTROL}\ud800-\udfff]")
_NEEDS_QUOTES = re.compile(r"""[,\[\]{}]|^[\s'"]|\s$|^$|^NULL$""")
_MOST_ELEMENTS = 30
# People do not escape a space or an & in a password, so it runs to the next parameter that PostgreSQL knows.
NEXT_PARAMETER = (
    r"&(?:user|host|hostaddr|port|dbname|options|service|passfile|replication|client_encoding|channel_binding|\w*password"
    r"|\w*application_name|\w+_timeout|(?:ssl|gss|krb|keepalives|require|target_|load_balance_|oauth_)\w*)="
)
_SECRET_WORD = r"(?:\w{0,40}(?:password|passwd|pwd|secret|token|access_?key|account_?key|api_?key|signature)|sig)"
_PASSWORDS = [
    re.compile(rf"(?i)([?&]\w*password=)((?:(?!{NEXT_PARAMETER})(?:[^'\n]|''|'(?=\w)))+)"),
    # Up to the last @, since people do not escape one in a password.
    re.compile(r"(://[^\s:/']{0,200}:)((?:[^'\n]|''){1,500})(?=@)"),
    # In a connection string or an address.
    re.compile(
        rf"(?i)((?<=[\w'] )(?:password|passwd|pwd)=(?!')|'password=|(?<=\w)[?&;]{_SECRET_WORD}=)"
        r"(\{[^}'\n]{0,500}\}|(?:[^\s&']|'')+)"
    ),
    re.compile(r"(?i)(\b(?:password|secret) +')((?:[^']|'')+)"),
    re.compile(rf"(?i)(\bSET\s+(?:GLOBAL\s+|SESSION\s+)?{_SECRET_WORD}\s*(?:=|TO)\s*')((?:[^']|'')+)"),
    re.compile(r"(?i)(\badd_parquet_key\s*\(\s*'[^']*'\s*,\s*')((?:[^']|'')+)"),
]
_GAP = r"(?:\s|--[^\n]{0,1000}+\n|/\*(?s:.){0,1000}?\*/)++"
_HOLDS_SECRETS = re.compile(
    rf"(?i)\b(?:CREATE{_GAP}(?:OR{_GAP}REPLACE{_GAP})?(?:\w+{_GAP})?SECRET\b|(?P<attach>ATTACH)\b"
    rf"(?=(?:{_GAP}(?:OR|REPLACE|IF|NOT|EXISTS|DATABASE)\b)*(?:{_GAP})?(?:e?'|[\"$(])))"
)
# The text may be wrong or cut short, so a quote need not be closed.
_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?(?:\*/|\Z)|[eE]'(?P<escaped>(?:[^'\\]|\\.|'')*+)'?|'(?P<string>(?:[^']|'')*+)'?"""
    r"""|"(?P<quoted>(?:[^"]|"")*+)"?|(?P<tag>\$\w*\$)(?P<dollars>.*?)(?:(?P=tag)|\Z)|\$\w+"""
    r"""|(?P<word>[^\s'"()\[\]{},;=]+)|\S""",
    re.S,
)
# Extensions add options of their own, so any but these is taken for a secret.
_OPEN_OPTION = re.compile(
    "(?i)type|provider|scope|region|endpoint|endpoint_type|url_style|use_ssl|verify_ssl|chain|profile|account_name|host"
    "|port|database|schema|user|read_only|block_size|row_group_size|storage_version|encryption_cipher|data_path"
)
# One parameter of a connection string, as it stands between SQL's quotes.
_SECRET_PARAMETER = re.compile(
    rf"(?i)\b{_SECRET_WORD}\s*=\s*(''.{{0,500}}?(?<!\\)''|\"[^\"]*\"|\{{[^}}]{{0,500}}\}}|\S+)"
)


def printable(text: str) -> str:
    """Spell out the characters that would drive a terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def without_passwords(text: str, mask: str | None = None) -> str:
    """Hide passwords, keys and tokens: each by `***`, or each of its characters by `mask`."""
    pieces, at = [], 0
    for start, end in _passwords(text):
        pieces += [text[at:start], re.sub(r"[^\n]", mask, text[start:end]) if mask else "***"]
        at = end
    return "".join(pieces) + text[at:]


def without_passwords_of(statement: str, text: str) -> str:
    """Hide the statement's passwords in other text. A very short one could be any word, so only between quotes."""
    for start, end in _passwords(statement)[:_MOST_ELEMENTS]:
        written = statement[start:end]
        for password in (written, written.replace("''", "'"), written.strip("'\"{}")):
            before, after = (r"(?<!\w)", r"(?!\w)") if len(password) > 3 else ("(?<=['\"])", "(?=['\"])")
            if password.strip():
                # A message may have shortened it, or may quote only its first line.
                cut = rf"|{re.escape(password[:12])}[^\n'\"]*" if len(password) > 12 else ""
                text = re.sub(f"{before}(?:{re.escape(password[:1000])}{cut}){after}", "***", text, flags=re.I)
    return text


def _passwords(text: str) -> list[tuple[int, int]]:
    """Where they lie, in order and without overlap."""
    found = [match.span(2) for pattern in _PASSWORDS for match in pattern.finditer(text)]
    merged: list[tuple[int, int]] = []
    for start, end in sorted([*found, *_secret_options(text)]):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif start < end:
            merged.append((start, end))
    return merged


def _secret_options(text: str) -> Iterator[tuple[int, int]]:
    """The secret values of each CREATE SECRET and ATTACH."""
    at = 0
    while opening := _HOLDS_SECRETS.search(text, at):
        depth, option, at = 0, "", opening.end()
        has_target = not opening["attach"]
        for token in _TOKEN.finditer(text, at):
            at, kind = token.end(), token.lastgroup
            if token[0] == ";":
                break
            if not kind:
                depth += (token[0] in "([{") - (token[0] in ")]}")
                option = "" if depth == 1 and token[0] in "(," else option
            elif kind == "word" and depth == 1 and not option:
                option = token[0]
            elif kind != "word" and not has_target:
                has_target = True
                yield from (match.span(1) for match in _SECRET_PARAMETER.finditer(text, *token.span(kind)))
            elif depth < 1:  # Here a string is a secret only if the brackets were forgotten.
                if kind not in ("word", "quoted"):
                    yield token.span(kind)
            elif _OPEN_OPTION.fullmatch(option):
                option = option if depth > 1 else ""  # It takes one value, even if the comma after that is missing.
            elif not text.startswith(("(", " {", "{"), at):
                yield token.span(kind)


def width(text: str) -> int:
    """The terminal cells that the text takes once it is printable."""
    text = printable(text)
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text if not unicodedata.combining(char))


def shortened(text: str, most: int = 80) -> str:
    text = without_passwords(text[: most + 1000])
    return text if len(text) <= most else text[: most - 3] + "..."


def listing(names: Iterable[object], most: int = 12) -> str:
    every = list(names)
    more = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(shortened(str(name)) for name in every[:most]) + more


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def did_you_mean(word: str, known: Iterable[str], otherwise: str) -> str:
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(shortened(word).lower(), by_lower, n=1, cutoff=0.65)
    return f"did you mean {by_lower[close[0]]}?" if close else otherwise


def cell_text(value: Any, rounded: bool = False) -> str:
    """A value of a result. `rounded` is for a screen, which also shortens long lists."""
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case float() if rounded and value != round(value, 4):
            return f"{value:.4g}" if abs(value) < 0.1 else str(round(value, 4))
        case list() if rounded and len(value) > _MOST_ELEMENTS:
            return f"{cell_text(value[:_MOST_ELEMENTS], rounded)[:-1]}, ... {len(value):,} in all]"
        case list() | tuple():
            return "[" + ", ".join(element_text(item, rounded) for item in value) + "]"
        case dict():
            return (
                "{"
                + ", ".join(
                    f"{element_text(key, rounded)}: {element_text(item, rounded)}" for key, item in value.items()
                )
                + "}"
            )
    return str(value)


def element_text(value: Any, rounded: bool = False) -> str:
    """A value inside a list or a struct, where text is quoted if it could be misread."""
    if isinstance(value, str) and _NEEDS_QUOTES.search(value):
        return "'" + value.replace("\\", "\\\\").replace("'", "''") + "'"
    return cell_text(value, rounded)
