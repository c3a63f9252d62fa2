"""Recognise the lines around a file of baskets that are no baskets. In doubt a line is kept."""

import re
from collections.abc import Sequence

from mql.data.files.footers import TOTAL
from mql.data.files.titles import REMARK

_PADDING = ' \t,;"\n'
_BASKET_TOTAL = re.compile(TOTAL + r"([\w ]{1,30}:)?([\s,;:|]+(\d[\d.]*|(basket|item|transaction|order|row|record)s))+")


def count_remarks_above(lines: Sequence[str]) -> int:
    """Among baskets, only a marked line or a phrase that stands apart can be told from a basket of one item."""
    texts = [line.strip(_PADDING) for line in lines]
    marked = next((at for at, text in enumerate(texts) if text and not _is_remark(text, texts[at + 1 :])), len(texts))
    is_title = len(texts) > marked + 6 and not texts[marked + 1] and _is_phrase(texts[marked], texts[marked + 2 :])
    return marked + is_title


def count_remarks_below(lines: Sequence[str]) -> int:
    texts = [line.strip(_PADDING) for line in lines]
    end = len(texts)
    while end > 1:
        text, above = texts[end - 1], texts[: end - 1]
        is_total = (
            _BASKET_TOTAL.fullmatch(text.replace('"', "")) and re.search(r"\d", text) and not _recurs(text, above)
        )
        stands_apart = end > 6 and not above[-1] and _is_phrase(text, above)
        if text and not (_is_remark(text, above) or is_total or stands_apart):
            break
        end -= 1
    return len(texts) - end


def _is_remark(text: str, others: Sequence[str]) -> bool:
    """A marked line, unless it goes on with an item of the other baskets."""
    if not REMARK.match(text):
        return False
    words = {item for item in _items(text)[1:] if any(map(str.isalpha, item))}
    return not words or all(words.isdisjoint(_items(other)) for other in others if not REMARK.match(other))


def _items(text: str) -> list[str]:
    return [item.strip(_PADDING) for item in re.split("[,;|\t]", text)]


def _is_phrase(text: str, others: Sequence[str]) -> bool:
    blanks_are_rare = sum(not other for other in others) <= 1 + len(others) // 50
    is_one_item = " " in text and len(_items(text)) == 1
    return is_one_item and text[0].isupper() and blanks_are_rare and not _recurs(text, others)


def _recurs(text: str, others: Sequence[str]) -> bool:
    first = _items(text)[0]
    return any(first in other for other in others)
