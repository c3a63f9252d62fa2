"""Numbers as files spell them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from mql.data.files.spellings.spelling import Spelling, cast
from mql.data.query import literal

CURRENCY = "[$€£¥₹₩₽₺₪]"
_WHOLE = r"(?:0|[1-9][0-9]{0,14})"
_GAP = "[ \u00a0\u202f'’]"


def numbers() -> Iterator[Spelling]:
    # A leading zero marks a code, and so does a plus before many digits: a telephone number.
    whole = r"-?(?:0|[1-9][0-9]{0,17})|\+(?:0|[1-9][0-9]{0,5})"
    yield cast("BIGINT", whole, sure=whole)
    yield cast("BIGINT", r"-?(?:0|[1-9][0-9]{0,18})", fallible=True)
    yield cast("HUGEINT", r"-?(?:0|[1-9][0-9]{0,37})")
    # Ids in a list and telephone numbers are spaced alike. Only a value such as 1 200 shows that these are amounts.
    spaced = f"{_WHOLE}|[1-9][0-9]{{2}}(?: [0-9]{{3}}){{1,5}}|[1-9][0-9]?(?: [0-9]{{3}}){{3,5}}"
    yield replace(_dressed("BIGINT", spaced, "", ""), pattern=spaced, only_with="DECIMAL")
    yield _dressed("BIGINT", f"{_WHOLE}|[1-9][0-9]{{0,2}}(?:{_GAP}[0-9]{{3}}){{1,5}}", "", "")
    # 1E5 alone is as likely a code, and 1E+5 or 1.0E5 is not.
    fraction = r"(?:(?:0|[1-9][0-9]*)\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"
    plain = rf"[-+]?(?:{fraction}|{_WHOLE}[eE][-+][0-9]{{1,3}}|(?i:inf|infinity))|-?{_WHOLE}|\+[0-9]{{1,6}}"
    yield Spelling(
        "DOUBLE", plain, lambda text: f"TRY_CAST({text} AS DOUBLE)", option="DECIMAL", choice=".", sure=plain
    )
    yield Spelling(
        "DOUBLE",
        rf"{plain}|-?[1-9][eE][0-9]{{1,2}}",
        lambda text: f"TRY_CAST({text} AS DOUBLE)",
        option="DECIMAL",
        choice=".",
        condition=lambda text: f"bool_or(regexp_matches({text}, '[0-9][.]'))",
    )
    for mark, separator in ((".", ","), (",", r"\.")):
        groups = f"[1-9][0-9]{{0,2}}(?:(?:{separator}|{_GAP})[0-9]{{3}}){{1,4}}"
        if mark == ".":
            groups += "|[1-9][0-9]?(?:,[0-9]{2}){1,5},[0-9]{3}"  # As in India.
        whole = f"(?:{_WHOLE}|{groups})"
        yield _dressed("BIGINT", whole, mark, "thousands separators")
        if mark == ",":  # The commonest of what the next one allows, which converts faster.
            bare = f"-?{_WHOLE}(?:[,][0-9]+)?"
            yield Spelling("DOUBLE", bare, _from_decimal_comma, False, "DECIMAL", ",", "decimal commas", sure=bare)
        number = rf"{whole}(?:[{mark}][0-9]+)?(?:[eE][-+][0-9]{{1,3}})?|[{mark}][0-9]+"
        yield _dressed("DOUBLE", number, mark, "decimal commas" if mark == "," else "")


def one_way_pattern(values: Sequence[str], mark: str, pads_wholes: bool) -> str | None:
    """A pattern that these fractions match, and in which no number has two spellings, as 250.1 and 250.10 are.

    Programs write the fewest digits, or the fewest but one place at least, or a fixed number of places. Where the
    values fit both of the first two, `pads_wholes` says whether the file writes 7.0 elsewhere.
    """
    point, power = f"[{mark}]", "(?:e[-+][0-9]{1,3})?" if mark == "." else ""
    places = len(values[0].partition(mark)[2]) if values else 0
    fractions = [f"(?:{point}[0-9]*[1-9])?{power}", f"(?:{point}(?:0|[0-9]*[1-9]){power})"]
    fractions = fractions[::-1] if pads_wholes else fractions
    fractions += [f"{point}[0-9]{{{places}}}"] if 0 < places < 30 else []
    patterns = (f"-?{_WHOLE}{fraction}" for fraction in fractions)
    return next((pattern for pattern in patterns if all(map(re.compile(pattern).fullmatch, values))), None)


def _from_decimal_comma(text: str) -> str:
    return f"TRY_CAST(replace({text}, ',', '.') AS DOUBLE)"


def _dressed(kind: str, digits: str, mark: str, description: str) -> Spelling:
    """Numbers as spreadsheets show them: grouped, with a currency sign, and negative by brackets or a final minus."""
    sign, digits = f"(?:{CURRENCY}[ \u00a0]*)", f"(?:{digits})"
    amount = f"(?:{sign}?{digits}|{digits}[ \u00a0]?{CURRENCY})"
    pattern = rf"[-−]?{amount}|{sign}[-−]{digits}|\({amount}\)|{sign}\({digits}\)|{amount}-"

    def convert(text: str) -> str:
        # Marks for a missing value have no digit but in #DIV/0!, which must not become 0.
        text = f"nullif({text}, '#DIV/0!')"
        bare = f"regexp_replace(translate({text}, '−(', '--'), '[^-+0-9eE{mark}]', '', 'g')"
        signed = rf"regexp_replace({bare}, '^(.+)-$', '-\1')"
        return f"TRY_CAST(replace({signed}, ',', '.') AS {kind})"

    def one_currency(text: str) -> str:
        found = f"nullif(regexp_extract({text}, {literal(CURRENCY)}), '')"
        return f"min({found}) IS NOT DISTINCT FROM max({found})"

    description = description or "formatted numbers"
    return Spelling(kind, pattern, convert, False, "DECIMAL" if mark else "", mark, description, one_currency)
