"""Putting values into words for messages and screens."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_NEEDS_QUOTES = re.compile(r"""[,\[\]{}]|^[\s']|\s$|^$|^NULL$""")
_MOST_ELEMENTS = 30
# People do not escape a space or an & in a password, so it runs to the next parameter that PostgreSQL knows.
NEXT_PARAMETER = (
    r"&(?:user|host|hostaddr|port|dbname|options|service|passfile|replication|client_encoding|channel_binding|\w*password"
    r"|\w*application_name|\w+_timeout|(?:ssl|gss|krb|keepalives|require|target_|load_balance_|oauth_)\w*)="
)
_PASSWORDS = [
    re.compile(rf"(?i)([?&]\w*password=)((?:(?!{NEXT_PARAMETER})(?:[^'\n]|''|'(?=\w)))+)"),
    # Up to the last @, since people do not escape one in a password.
    re.compile(r"(://[^\s:/']{0,200}:)((?:[^'\n]|''){1,500})(?=@)"),
    re.compile(r"(?i)((?<=[\w'] )password=(?!')|'password=)((?:[^\s&']|'')+)"),
    re.compile(r"(?i)(\b(?:password|secret) +')((?:[^']|'')+)"),
]


def printable(text: str) -> str:
    """Spell out the characters that would drive a terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def without_passwords(text: str, mask: str | None = None) -> str:
    """Hide the passwords of addresses and connection strings: by `***`, or each character by `mask`."""
    for pattern in _PASSWORDS:
        text = pattern.sub(lambda match: match[1] + (mask * len(match[2]) if mask else "***"), text)
    return text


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
    shown = [shortened(str(name)) for name in names]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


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
            return "[" + ", ".join(_element(item, rounded) for item in value) + "]"
        case dict():
            return (
                "{"
                + ", ".join(f"{_element(key, rounded)}: {_element(item, rounded)}" for key, item in value.items())
                + "}"
            )
    return str(value)


def _element(value: Any, rounded: bool) -> str:
    if isinstance(value, str) and _NEEDS_QUOTES.search(value):
        return "'" + value.replace("'", "''") + "'"
    return cell_text(value, rounded)
