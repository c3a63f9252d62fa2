"""A mining statement as people first write it, from memory of other tools, put into MQL's words for a hint.

It is read loosely: as an opening, clauses, and settings such as `min_support = 0.1`, wherever those stand.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby, pairwise
from typing import NamedTuple

from mql.binder.spec import StatementSpec
from mql.data.failures import SqlSyntaxError
from mql.errors import Error, SourceText, Span
from mql.statements import registry
from mql.syntax.parser import QUERY_HOSTS, is_command, parse
from mql.syntax.tokens import NUMBER, PARAMETER, SYMBOL, WORD, Token, key_at, span_of, split_statements
from mql.syntax.tree import Command, Sql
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
_RANKINGS = ("SORT BY", "SORTED BY", "RANK BY")
_CLAUSES = {
    **dict.fromkeys((*_RANKINGS, "ORDERED BY"), "ORDER BY"),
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
    "EPS(ILON)?": "RADIUS",
    "MINSAMPLES|MINPTS": "MINPOINTS",
    "MINCLUSTERSIZE": "MINSIZE",
    "WINDOW(SIZE|LENGTH)": "LENGTH",
    "RANDOMSTATE": "SEED",
    "TOP[KN]?": "TOP",
    "MINUTIL(ITY)?": "MINVALUE",
}
# These give the same patterns as MQL's own search.
_PATTERN_METHODS = "FP[-_ ]?GROWTH|ECLAT|PREFIXSPAN|C?SPADE|GSP"
_OTHER_NAMES = {"antecedents?": "lhs", "consequents?": "rhs", "itemsets?": "items", "zhangs_metric": "zhang"}
# Columns of a result that a source is unlikely to have.
_OF_RESULTS = {"SUPPORT", "CONFIDENCE", "LIFT", "LEVERAGE", "CONVICTION", "LHS", "RHS", "LHS_COUNT", "RHS_COUNT"}
_SQL_WORDS = {"AND", "OR", "NOT", "IN", "IS", "BETWEEN", "LIKE", "NULL", "TRUE", "FALSE"}
_SQL_WORDS |= {"CASE", "WHEN", "THEN", "ELSE", "END"}
_LEAST_IS_BEST = ("P_VALUE", "IMBALANCE", "DELAY")
_LAST_CLAUSES = ("WITH", "HAVING", "ORDER BY", "LIMIT", "OFFSET")


@contextmanager
def with_corrections() -> Iterator[None]:
    try:
        yield
    except Error as error:
        corrected = _correction(error)
        if hint := f"write {without_passwords(corrected)}" if corrected else _column_hint(error):
            error.hint = hint
            error.args = (error.message, error.hint)
        raise


def _missing_column(error: Error) -> str:
    found = re.search(r'Referenced column "(.*?)" not found|does not have a column named "(.*?)"', error.message)
    return (found[1] or found[2] or "").upper() if found else ""


def _column_hint(error: Error) -> str | None:
    """For a measure that was not asked for, and for another tool's name of a column."""
    if not (at := error.span) or not (written := _missing_column(error).lower()):
        return None
    name = next((own for spelling, own in _OTHER_NAMES.items() if re.fullmatch(spelling, written)), written)
    with suppress(Error):
        statement = next((own for own in parse(at.source) if own.span.end >= at.start), None)
        for command in statement.walk() if isinstance(statement, Sql) else [statement]:
            if not isinstance(command, Command):
                continue
            spec = registry.spec_of(command.name, command.clauses)
            is_asked = any(token.key == "MEASURES" for part in command.parts("with") for token in part.tokens)
            is_outside = not command.span.start <= at.start < command.span.end
            if name in dict(spec.optional_columns) and is_outside and not is_asked:
                return f"{spec.opening} gives {name} only when asked: add WITH MEASURES to it"
            if name != written and name in dict((*spec.columns, *spec.optional_columns)):
                return f"did you mean {name}?"
    return None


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
            if (draft := _Draft.of(tokens, _missing_column(error))) and draft.explains(error, span_of(tokens)):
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
    if key_at(tokens, start) == "METRIC" and key_at(tokens, start + 1) == "=":  # As in mlxtend.
        after = start + 3 + (key_at(tokens, start + 3) == ",")
        if key_at(tokens, after) == "MIN_THRESHOLD" and (least := _setting_at(tokens, after)):
            metric = tokens[start + 2].span.text.strip("'\"").upper()
            return least._replace(tokens=tokens[start : after + len(least.tokens)], name=metric)
    at = start + (key_at(tokens, start) in ("MIN", "MINIMUM", "MAX", "MAXIMUM")) + 1
    at += key_at(tokens, at) == "THRESHOLD"
    name = "".join(token.key for token in tokens[start:at]).replace("_", "").replace("IMUM", "")
    is_count = key_at(tokens, at) == "COUNT"
    first = at = at + is_count
    if re.fullmatch("MIN(SUPP?(ORT)?)?COUNT|SUPPORTCOUNT", name):
        name, is_count = "SUPPORT", True
    while key_at(tokens, at) in ("<", ">", "=", ":", "=>"):
        at += 1
    value = tokens[at].children if key_at(tokens, at) == "(" else tokens[at : at + 1]
    if tokens[start].kind != WORD or len(value) != 1 or value[0].kind not in (NUMBER, PARAMETER):
        return None
    comparison = "".join(token.key for token in tokens[first:at])
    is_percent = key_at(tokens, at + 1) in ("%", "PERCENT")
    name = next((own for spelling, own in _SETTINGS.items() if re.fullmatch(spelling, name)), name)
    number = ("COUNT " if is_count else "") + value[0].span.text + ("%" if is_percent else "")
    return _Setting(tokens[start : at + 1 + is_percent], name, comparison if comparison[:1] in "<>" else "", number)


class _Draft:
    def __init__(self, specs: Sequence[StatementSpec], opening: str, missing: str) -> None:
        """The specs share their opening. `missing` is a column that the error says is not there."""
        self._opening, self._spec, self._missing = opening, specs[0], missing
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
    def of(tokens: Sequence[Token], missing: str) -> "_Draft | None":
        """The opening is the longest run of words that names a statement."""
        for end in range(min(len(tokens), 8), 1, -1):
            numbers = [token for token in tokens[1:end] if token.kind in (NUMBER, PARAMETER)]
            words = " ".join(token.key or "?" for token in tokens[1:end] if token not in numbers)
            if len(numbers) < 2 and tokens[end - 1].kind == WORD and (found := _named(tokens[0].key, words)):
                draft = _Draft(*found, missing)
                if "MEASURE" in draft._keywords and any(token.key == "MEASURE" for token in tokens):
                    draft._columns.add("VALUE")
                if "NEAR" in draft._keywords and all(token.key != "EACH" for token in tokens):
                    del draft._options["TOP"]  # A single query has LIMIT for that.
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
        reach = 0 if error.message.startswith("there is no option") else 1
        return any(slip.start <= error.span.start <= slip.end + reach for slip in self._slips)

    def text(self) -> str:
        clauses = self._clauses
        if len(clauses.get("LIMIT", [])) > 1:
            raise Error("there are two limits", "keep one")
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
                if f"{tokens[at].key} BY" in _RANKINGS and key_at(tokens, at + 2) in self._columns:
                    words = "BY"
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
        if one == "BY" and own and key_at(tokens, at + 1) in self._columns:
            return 1, "BY"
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
                keys = (list(key) for is_comma, key in groupby(tokens, lambda token: token.key == ",") if not is_comma)
                self._clauses.setdefault("ORDER BY", []).append(", ".join(map(self._best_first, keys)))
            elif (
                words == "USING" and self._spec.pattern_columns and re.fullmatch(_PATTERN_METHODS, _text(tokens), re.I)
            ):
                self._slips.append(span_of(tokens))
            elif tokens:
                self._clauses.setdefault(words or "OF", []).append(_text(tokens).rstrip(","))
            return
        for term in _conjuncts(tokens):
            setting = _setting_at(term, 0) if term else None
            # The source may have a column such as `count` or `rate` too, and then WHERE means that one.
            foreign = set(_names(term)) & {*(_OF_RESULTS & self._columns), self._missing}
            is_of_result = words == "WHERE" and bool(foreign & self._columns)
            if (
                setting
                and len(setting.tokens) == len(term)
                and (words == "HAVING" or foreign or setting.name.removeprefix("MIN") in _OF_RESULTS)
            ):
                is_needed = setting.name == "SUPPORT" and not has_bound and "SUPPORT" not in self._given
                is_sql = words == "HAVING" and term[0].key in self._columns and "%" not in setting.number
                if (is_needed or not is_sql) and self._take(setting):
                    self._supplies_a_need |= is_needed and words == "HAVING"
                    continue
            if is_of_result and set(_names(term)) - self._columns - _SQL_WORDS:
                raise Error("a condition names columns of both the source and the result", "write two conditions")
            self._slips += [span_of(term)] if is_of_result else []
            self._clauses.setdefault("HAVING" if is_of_result else words, []).append(_text(term))

    def _best_first(self, key: Sequence[Token]) -> str:
        is_as_written = {"ASC", "DESC"} & {token.key for token in key} or key[0].key in (
            *_LEAST_IS_BEST,
            *(name.upper() for name in self._spec.pattern_columns),
        )
        return _text(key) + ("" if is_as_written else " DESC")

    def _take(self, setting: _Setting, is_in_place: bool = False) -> bool:
        """Put it where it belongs, if it belongs anywhere."""
        tokens, name, comparison, number = setting
        bound, subject = (name[:3], name[3:]) if name[:3] in ("MIN", "MAX") else ("", name)
        option = self._options.get(name)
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
            # A threshold admits its own value. That of differences may be met on either side.
            if comparison == ">" and name in self._columns and "OTHER_SUPPORT" not in self._columns:
                column = "COUNT" if number.startswith("COUNT") else name
                self._clauses.setdefault("HAVING", []).append(f"{column.lower()} > {_as_sql(number)}")
        elif name == "TOP" and not comparison and not number.endswith("%"):
            words, text = "LIMIT", number
        else:
            sides = self._spec.pattern_columns
            if subject in ("LEN", "LENGTH", "SIZE", "ITEMS") and sides and bound:
                subject = " + ".join(f"len({side})" for side in sides)
            elif subject not in self._columns or number.startswith("COUNT"):
                return False
            comparison = comparison or ("<=" if bound == "MAX" else ">=")
            words, text = "HAVING", f"{subject.lower()} {comparison} {_as_sql(number)}"
        self._clauses.setdefault(words, []).append(text)
        if not (is_in_place and words == "WITH" and _text(tokens).upper() == text.upper()):
            self._slips.append(span_of(tokens))
        return True


def _as_sql(number: str) -> str:
    share = re.fullmatch(r"([0-9.]+)%", number)
    return f"{float(share[1]) / 100:.12g}" if share else number.removeprefix("COUNT ")


def _names(tokens: Sequence[Token]) -> Iterator[str]:
    """The words that may be columns of the query itself: not functions, fields, or those of a subquery."""
    for at, token in enumerate(tokens):
        if token.children and token.children[0].key not in ("SELECT", "FROM", "WITH", "MINE", "FIND"):
            yield from _names(token.children)
        elif token.kind == WORD and key_at(tokens, at + 1) != "(" and key_at(tokens, at - 1) != ".":
            yield token.key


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
