"""A mining statement as people first write it, from memory of other tools, put into MQL's words for a hint.

It is read loosely: as an opening, clauses, and settings such as `min_support = 0.1`, wherever those stand.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import NamedTuple

from mql.binder.spec import StatementSpec
from mql.data.failures import SqlSyntaxError
from mql.errors import Error, SourceText, Span
from mql.statements import registry
from mql.syntax.parser import QUERY_HOSTS, is_command, parse
from mql.syntax.tokens import NUMBER, PARAMETER, SYMBOL, WORD, Token, key_at, leaves, span_of, split_statements
from mql.wording import without_passwords

_LONGEST = 2000
_VERBS = {"MINE", "FIND", "DISCOVER", "DETECT", "EXTRACT", "GENERATE", "GET", "LIST", "SHOW", "BUILD", "TRAIN"}
_NOUNS = {
    "(SEQUENTIAL|SEQUENCE) PATTERNS?": "SEQUENCES",
    "ITEM SETS?|ITEMS|PATTERNS?|SETS": "ITEMSETS",
    "ASSOCIATIONS|SEQUENTIAL RULES?": "RULES",
    "ANOMALIES": "OUTLIERS",
}
_FILLERS = {"ALL", "THE", "MOST", "BEST", "FREQUENT", "ASSOCIATION", "DECISION", "STRONG", "TOP", "FIRST"}
_CLAUSES = {
    **dict.fromkeys(("SORT BY", "ORDERED BY", "SORTED BY", "RANK BY"), "ORDER BY"),
    **dict.fromkeys(("GROUPED BY", "GROUPBY"), "GROUP BY"),
    **dict.fromkeys(("PREDICT", "TO PREDICT", "TARGET"), "PREDICTING"),
    "PARTITIONED BY": "PARTITION BY",
    "SEQUENCED BY": "SEQUENCE BY",
}
# Without their underscores.
_SETTINGS = {
    "(MIN|MINIMUM)?SUPP?(ORT)?(THRESHOLD)?": "SUPPORT",
    "(MIN|MINIMUM)?CONF(IDENCE)?(THRESHOLD)?": "CONFIDENCE",
    "(N|NUM)?CLUSTERS|N?NEIGHBOU?RS": "K",
    "MAXDEPTH": "DEPTH",
    "MINSAMPLESLEAF": "MINLEAF",
    "RANDOMSTATE": "SEED",
    "TOP[KN]?": "TOP",
}
_LAST_CLAUSES = ("WITH", "HAVING", "ORDER BY", "LIMIT", "OFFSET")


@contextmanager
def with_corrections() -> Iterator[None]:
    try:
        yield
    except Error as error:
        if corrected := _correction(error):
            error.hint = f"write {without_passwords(corrected)}"
            error.args = (error.message, error.hint)
        raise


def _correction(error: Error) -> str | None:
    """The statement at which the error points, corrected; if the error is at a slip that can be."""
    # A misspelt keyword would be read here as part of the clause before it.
    if not (at := error.span) or (isinstance(error, SqlSyntaxError) and error.hint.startswith("did you mean")):
        return None
    with suppress(Error):
        statement = next((own for own in split_statements(at.source) if own[-1].end >= at.start), None)
        whole = span_of(statement) if statement else None
        if not (statement and whole) or len(whole.text) > _LONGEST:
            return None
        for tokens in _mining_statements(statement, at):
            if (draft := _Draft.of(tokens)) and draft.explains(error, span_of(tokens)):
                own, text = span_of(tokens), whole.source.text
                corrected = text[whole.start : own.start] + draft.text() + text[own.end : whole.end]
                if corrected.split() != whole.text.split() and is_command(
                    next(split_statements(SourceText(draft.text())))
                ):
                    list(parse(SourceText(corrected)))
                    return corrected
    return None


def _mining_statements(tokens: Sequence[Token], at: Span) -> Iterator[Sequence[Token]]:
    """What may be one, and holds the place. The innermost comes first."""
    for token in tokens:
        if token.children and token.start <= at.start < token.end:
            yield from _mining_statements(token.children, at)
    is_hosted = tokens[0].key in {*QUERY_HOSTS, "EXPLAIN", "PLOT", "WITH"}
    yield from (tokens[start:] for start in range(len(tokens) if is_hosted else 1) if tokens[start].key in _VERBS)


class _Setting(NamedTuple):
    """A name, perhaps a comparison, and a number."""

    tokens: Sequence[Token]
    name: str
    comparison: str
    number: str


def _setting_at(tokens: Sequence[Token], start: int) -> _Setting | None:
    at = start + (key_at(tokens, start) in ("MIN", "MINIMUM", "MAX", "MAXIMUM")) + 1
    at += key_at(tokens, at) == "THRESHOLD"
    name = "".join(token.key for token in tokens[start:at]).replace("_", "").replace("IMUM", "")
    is_count = key_at(tokens, at) == "COUNT"
    first = at = at + is_count
    while key_at(tokens, at) in ("<", ">", "=", ":", "=>"):
        at += 1
    value = tokens[at].children if key_at(tokens, at) == "(" else tokens[at : at + 1]
    if tokens[start].kind != WORD or len(value) != 1 or value[0].kind not in (NUMBER, PARAMETER):
        return None
    comparison, is_percent = "".join(token.key for token in tokens[first:at]), key_at(tokens, at + 1) == "%"
    name = next((own for spelling, own in _SETTINGS.items() if re.fullmatch(spelling, name)), name)
    number = ("COUNT " if is_count else "") + value[0].span.text + ("%" if is_percent else "")
    return _Setting(tokens[start : at + 1 + is_percent], name, comparison if comparison[:1] in "<>" else "", number)


class _Draft:
    def __init__(self, specs: Sequence[StatementSpec], opening: str) -> None:
        """The specs share their opening."""
        self._opening, self._spec = opening, specs[0]
        self._options = {option.name: option for spec in specs for option in spec.options}
        self._columns = {name.upper() for spec in specs for name, _ in (*spec.columns, *spec.optional_columns)}
        self._keywords = {slot.words: slot.words for spec in specs for slot in spec.clauses}
        self._keywords |= {slip: words for slip, words in _CLAUSES.items() if words in self._keywords}
        self._clauses: dict[str, list[str]] = {}
        self._given: set[str] = set()
        # The places of what was changed, and whether the statement as a whole lacked something for it.
        self._slips: list[Span] = []
        self._supplies_a_need = False

    @staticmethod
    def of(tokens: Sequence[Token]) -> "_Draft | None":
        """The opening is the longest run of words that names a statement."""
        for end in range(min(len(tokens), 8), 1, -1):
            numbers = [token for token in tokens[1:end] if token.kind in (NUMBER, PARAMETER)]
            words = " ".join(token.key or "?" for token in tokens[1:end] if token not in numbers)
            if len(numbers) < 2 and tokens[end - 1].kind == WORD and (found := _named(tokens[0].key, words)):
                draft = _Draft(*found)
                if numbers or not is_command(tokens) or not _parses(span_of(tokens[:end]).text):
                    draft._slips.append(span_of(tokens[:end]))
                for number in numbers:
                    is_k = draft._opening.endswith("CLUSTERS") and "TOP" not in words
                    draft._take(_Setting([number], "K" if is_k else "TOP", "", number.span.text))
                draft._read(tokens[end:], is_sequential="SEQUEN" in words)
                return draft
        return None

    def explains(self, error: Error, whole: Span) -> bool:
        if self._supplies_a_need and re.search("needs? a|has no", error.message):
            return True
        if not error.span or error.span.end - error.span.start >= whole.end - whole.start:
            return False
        # DuckDB stops at the word after a slip as often as at the slip.
        return any(slip.start <= error.span.start <= slip.end + 1 for slip in self._slips)

    def text(self) -> str:
        clauses = self._clauses
        if len(having := clauses.get("HAVING", [])) > 1:
            clauses["HAVING"] = [f"({term})" if re.search(r"(?i)\bOR\b", term) else term for term in having]
        order = [*(words for words in clauses if words not in _LAST_CLAUSES), *_LAST_CLAUSES]
        written = (
            f"{words} {(' AND ' if words in ('WHERE', 'HAVING') else ' ').join(clauses[words])}"
            for words in order
            if clauses.get(words)
        )
        return " ".join([self._opening, *written])

    def _read(self, tokens: Sequence[Token], is_sequential: bool) -> None:
        clauses, at, after_setting = [("", list[Token]())], 0, -1
        while at < len(tokens):
            words, own = clauses[-1]
            setting, follows_setting = _setting_at(tokens, at), at == after_setting and words not in ("WHERE", "HAVING")
            if keyword := self._keyword_at(tokens, at, words, own):
                size, words = keyword
                if " ".join(token.key for token in tokens[at : at + size]) != words or words in dict(clauses):
                    self._slips.append(span_of(tokens[at : at + size]))
                clauses.append((words, []))
            elif (
                setting and self._stands_apart(setting, words, own) and self._take(setting, is_in_place=words == "WITH")
            ):
                size, after_setting = len(setting.tokens), at + len(setting.tokens)
                if setting.name == "TOP" and key_at(tokens, at + size) == "BY":
                    clauses.append(("BY", []))
                    size += 1
            elif words == "WITH" and not own and tokens[at].key == "(":
                self._slips.append(tokens[at].span)
                tokens, size = [*tokens[:at], *tokens[at].children, *tokens[at + 1 :]], 0
            elif words == "USING" and own and tokens[at].key == "(" and own[-1].key != "HIERARCHY":
                self._slips.append(own[-1].span.through(tokens[at].span))
                clauses.append(("WITH", []))
                tokens, size = [*tokens[:at], *tokens[at].children, *tokens[at + 1 :]], 0
            else:
                size = 1
                if tokens[at].key != "AND" or not (words == "WITH" or follows_setting):
                    own.append(tokens[at])
            at += size
        named = dict(clauses)
        for words, own in clauses:
            if (
                is_sequential
                and words == "ORDER BY"
                and own
                and "SEQUENCE BY" not in named
                and own[0].key not in self._columns
            ):
                words, self._supplies_a_need = "SEQUENCE BY", True
            self._add_clause(words, own, has_bound="LIMIT" in named or "LIMIT" in self._clauses)
        if is_sequential and self._opening.endswith("RULES"):  # Without it, they would be other rules.
            self._clauses.setdefault("SEQUENCE BY", ["your_time_column"])

    def _keyword_at(
        self, tokens: Sequence[Token], at: int, clause: str, own: Sequence[Token]
    ) -> tuple[int, str] | None:
        one, two = key_at(tokens, at), f"{key_at(tokens, at)} {key_at(tokens, at + 1)}"
        if not clause and one in ("ON", "IN", "OVER", "BY"):
            return 1, "BY" if one == "BY" else "FROM"
        if one in ("BY", "PER") and clause == "FROM" and own:
            return 1, "BY" if key_at(tokens, at + 1) in self._columns else "GROUP BY"
        if key_at(tokens, at - 1) in (".", "AS", "DISTINCT", ",") or (one in _CLAUSES and clause and not own):
            return None
        return next(
            ((size, self._keywords[words]) for size, words in ((2, two), (1, one)) if words in self._keywords), None
        )

    def _stands_apart(self, setting: _Setting, clause: str, own: Sequence[Token]) -> bool:
        """Whether it is no part of the SQL around it."""
        is_complete = (
            bool(own)
            and (own[-1].kind != SYMBOL or own[-1].key == ",")
            and own[-1].key not in ("AND", "OR", "NOT", "ON", "WHEN")
        )
        return clause in ("", "WITH") or is_complete or (clause == "USING" and not own)

    def _add_clause(self, words: str, tokens: list[Token], has_bound: bool) -> None:
        if words == "WITH":
            tokens = [token for token in tokens if token.key != ","]
        if words not in ("WHERE", "HAVING"):
            if tokens and words == "BY":
                words, text = "ORDER BY", _text(tokens) + ("" if tokens[-1].key in ("ASC", "DESC") else " DESC")
                self._clauses.setdefault(words, []).append(text)
            elif tokens:
                self._clauses.setdefault(words or "OF", []).append(_text(tokens).rstrip(","))
            return
        for term in _conjuncts(tokens):
            setting = _setting_at(term, 0) if term else None
            if setting and len(setting.tokens) == len(term):
                is_needed = setting.name == "SUPPORT" and not has_bound and "SUPPORT" not in self._given
                is_sql = words == "HAVING" and term[0].key in self._columns and "%" not in setting.number
                if (is_needed or not is_sql) and self._take(setting):
                    self._supplies_a_need |= is_needed and words == "HAVING"
                    continue
            is_of_result = words == "WHERE" and any(
                token.key in self._columns - {"ITEMS", "ITEM", "VALUE"} for token in leaves(term)
            )
            self._slips += [span_of(term)] if is_of_result else []
            self._clauses.setdefault("HAVING" if is_of_result else words, []).append(_text(term))

    def _take(self, setting: _Setting, is_in_place: bool = False) -> bool:
        """Put it where it belongs, if it belongs anywhere."""
        tokens, name, comparison, number = setting
        bound, subject = (name[:3], name[3:]) if name[:3] in ("MIN", "MAX") else ("", name)
        option, share = self._options.get(name), re.fullmatch(r"([0-9.]+)%", number)
        if is_in_place and name in self._given:
            return False
        if (
            option
            and comparison[:1] in ("", ">" if option.is_minimum or bound == "MIN" else "<")
            and name not in self._given
        ):
            if option.is_minimum and option.form.kind == "share" and re.fullmatch("[0-9]{2}|100", number):
                number += "%"
            words, text = "WITH", f"{name} {number}"
            self._given.add(name)
        elif name == "TOP" and not comparison:
            words, text = "LIMIT", number
        else:
            sides = self._spec.pattern_columns
            if subject in ("LEN", "LENGTH", "SIZE", "ITEMS") and sides and bound:
                subject = " + ".join(f"len({side})" for side in sides)
            elif subject not in self._columns or number.startswith("COUNT"):
                return False
            comparison = comparison or ("<=" if bound == "MAX" else ">=")
            words, text = (
                "HAVING",
                f"{subject.lower()} {comparison} {f'{float(share[1]) / 100:g}' if share else number}",
            )
        self._clauses.setdefault(words, []).append(text)
        if not (is_in_place and _text(tokens).upper() == text.upper()):
            self._slips.append(span_of(tokens))
        return True


def _named(verb: str, words: str) -> tuple[list[StatementSpec], str] | None:
    """The statements that the words after the verb name, and their opening."""
    named = words
    for spelling, noun in _NOUNS.items():
        named = re.sub(rf"\b(?:{spelling})$", noun, named)
    *others, noun = named.split() or [""]
    specs = [
        spec
        for spec in registry.specs()
        if spec.is_query and spec.opening.split()[1:] in ([noun], [f"{noun}S"], [noun.removesuffix("S")])
    ]
    is_search = verb == "FIND" and not {"FREQUENT", "SEQUENTIAL"} & set(words.split())
    specs = [spec for spec in specs if spec.opening.startswith("FIND") == is_search] or specs
    if not specs:
        return None
    variants = [word for word in others if any(word in spec.variants for spec in specs)]
    if set(others) - set(variants) - _FILLERS:
        return None
    first, last = specs[0].opening.split()
    return specs, " ".join([first, *variants, last])


def _parses(text: str) -> bool:
    with suppress(Error):
        return bool(list(parse(SourceText(text))))
    return False


def _conjuncts(tokens: Sequence[Token]) -> list[Sequence[Token]]:
    keys = [token.key for token in tokens]
    if {"OR", "CASE"} & set(keys):
        return [tokens]
    marks = [at for at, key in enumerate(keys) if key in ("AND", "BETWEEN", ",")]
    cuts = [at for before, at in pairwise([-1, *marks]) if "BETWEEN" not in (keys[at], key_at(tokens, before))]
    return [tokens[start + 1 : end] for start, end in pairwise([-1, *cuts, len(tokens)]) if end > start + 1]


def _text(tokens: Sequence[Token]) -> str:
    """On one line, and without comments."""
    gaps = ["", *("" if one.end == other.start else " " for one, other in pairwise(tokens))]
    return "".join(gap + token.span.text for gap, token in zip(gaps, tokens, strict=False))
