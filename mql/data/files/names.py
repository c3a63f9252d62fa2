"""The names of columns, and what they say about the values."""

import re
from collections.abc import Sequence

from mql.data.files.reading import Report

_CODE_WORDS = (
    "id|key|code|ref|reference|no|nr|num|number|sku|ean|upc|isbn|zip|postcode|icd|icd9|cpt|diag|diagnosis|dx"
    "|version|release|section|chapter|clause|invoice|receipt|account"
)
_HOLDERS = "t|tx|txn|trans|transaction|basket|order|receipt|invoice|bill|ticket|session|visit|cust|customer|user|member"
_CODE = re.compile(
    rf"(?!(number|num|no|nr) of )(.* )?({_CODE_WORDS})( ?\d+)?|.*(code|#)|(id|code|icd) .*|({_HOLDERS}|item|product)id"
)
_KEY = re.compile(rf"({_HOLDERS})? ?(id|key|no|nr|number|#)(?<!^no)|(?!t$)({_HOLDERS})")


def is_named_like_code(name: str) -> bool:
    """As `id`, `InvoiceNo`, `zip_code` and `diag_1` are. Such values are labels, even where they are all digits."""
    return bool(_CODE.fullmatch(_words(name)))


def is_named_like_key(name: str) -> bool:
    """Like the key of a basket: `TID`, `basket`, `Order No`."""
    return bool(_KEY.fullmatch(_words(name)))


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def unique_names(names: Sequence[str], report: Report) -> list[str]:
    written_names, unique = {name.lower() for name in names}, []
    seen: set[str] = set()
    for at, written in enumerate(names):
        name = stem = " ".join(written.split()) or f"column{at}"
        number = 0
        while name.lower() in seen or (name != written and name.lower() in written_names):
            number += 1
            name = f"{stem}_{number}"
        if written and number:
            report.cautions.append(f"a second column {stem} is named {name}")
        seen.add(name.lower())
        unique.append(name)
    return unique
