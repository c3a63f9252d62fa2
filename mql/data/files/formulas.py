"""CSV has no types, so only an apostrophe keeps a spreadsheet from running text as a formula (CSV injection).

Text that already has apostrophes before such a start gets one more, so that taking one off always gives it back.
"""

import re

from mql.data.query import literal
from mql.data.types import SqlType

# A spreadsheet skips blanks before a formula.
_FORMULA = r"'*(?:[\t\r]|[ \t\r\n]*[-+=@])"
OPENING = f"^{_FORMULA}"
_PLAIN, _ESCAPED = re.compile(_FORMULA), re.compile("'" + _FORMULA)


def is_written_as_text(kind: SqlType) -> bool:
    """Numbers and times may begin with a minus, but hold nothing that a user wrote. Lists begin with a bracket."""
    return not (kind.is_number or kind.is_time or kind.children or kind.id in ("boolean", "bignum"))


def escaped(text: str) -> str:
    return f"'{text}" if _PLAIN.match(text) else text


def unescaped(text: str) -> str:
    return text[1:] if _ESCAPED.match(text) else text


def escaped_sql(text: str) -> str:
    return f"if(regexp_matches({text}, {literal(OPENING)}), chr(39) || {text}, {text})"


def unescaped_sql(text: str) -> str:
    is_escaped = f"prefix({text}, chr(39)) AND regexp_matches({text}, {literal('^' + _ESCAPED.pattern)})"
    return f"if({is_escaped}, {text}[2:], {text})"
