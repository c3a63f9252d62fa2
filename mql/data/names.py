"""What a column's name says about its values."""

import re

_KEY_WORDS = {"id", "key", "uuid", "guid"}

# These also end the names of measurements, such as heat_index, so a column of fractions is not judged by them.
_CODE_WORDS = {"no", "nr", "number", "code", "index", "idx"}

_OWNERS = {"cust", "customer", "client", "user", "member", "patient", "account", "invoice", "receipt", "transaction"}

_WORDS_ENDING_IN_ID = re.compile(
    r"(aid|valid|bid|acid|[lq]uid|solid|grid|lipid|hybrid|rapid|covid|void|mid|[ir]oid|^[kl]id|orchid)$"
)

_TIME_WORD = re.compile(r"(year|yr|quarter|month|week|day|hour|minute)s?|seconds|date|time|timestamp")


def named_like_key(name: str) -> bool:
    words = _words(name)
    return bool(words) and (words[-1] in _KEY_WORDS or words[0] == "id")


def named_like_id(name: str) -> bool:
    if not (words := _words(name)):
        return False
    ends_in_id = words[-1].endswith("id") and not _WORDS_ENDING_IN_ID.search(words[-1])
    return ends_in_id or words[-1] in _CODE_WORDS or name.lower() in _OWNERS or words == ["unnamed"]


def named_like_time(name: str) -> bool:
    """As `year_built` and `week_no` are, and `day_ticket_id` is not."""
    words = _words(name)
    if words and words[-1] in _KEY_WORDS | _CODE_WORDS:
        words = words[-2:-1]
    return any(map(_TIME_WORD.fullmatch, words))


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


_LABEL_WORDS = (
    "id|key|code|ref|reference|no|nr|num|number|sku|ean|upc|isbn|zip|postcode|icd|icd9|cpt|diag|diagnosis|dx"
    "|version|release|section|chapter|clause|invoice|receipt|account"
)

_HOLDERS = "t|tx|txn|trans|transaction|basket|order|receipt|invoice|bill|ticket|session|visit|cust|customer|user|member"

_CODE = re.compile(
    rf"(?!(number|num|no|nr) of )(.* )?({_LABEL_WORDS})( ?\d+)?|.*(code|#)|(id|code|icd) .*|({_HOLDERS}|item|product)id"
)

_KEY = re.compile(rf"({_HOLDERS})? ?(id|key|no|nr|number|#)(?<!^no)|(?!t$)({_HOLDERS})")


def named_like_code(name: str) -> bool:
    """As `id`, `InvoiceNo`, `zip_code` and `diag_1` are. Such values are labels, even where they are all digits."""
    return bool(_CODE.fullmatch(" ".join(_words(name.replace("#", " no")))))


def named_like_basket_key(name: str) -> bool:
    """Like the key of a basket: `TID`, `basket`, `Order No`."""
    return bool(_KEY.fullmatch(" ".join(_words(name.replace("#", " no")))))
