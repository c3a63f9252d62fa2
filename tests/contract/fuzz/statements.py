"""Statements from the golden scripts and the manual with changes, and ones made up from the grammar."""

import re
import shutil
from contextlib import contextmanager, suppress
from functools import cache
from itertools import pairwise

import mql
from mql.errors import SourceText
from mql.shell import assistant
from mql.shell.completion import complete
from mql.syntax import grammar
from mql.syntax.highlighting import roles
from mql.syntax.tokens import is_complete, scan
from tests.conftest import EXAMPLES, ROOT
from tests.contract.fuzz.mutation import NUMBERS, ODD_TEXT, drawn, mutated

_VALUES = ["NULL", "true", "''", "'a'", "'%'", "[]", "[NULL]", "[1, 2]", "['a', 'a']", "[[]]", "[['a', 'b']]", "{'a': 1}", "'nan'::DOUBLE", "'inf'::DOUBLE", "'infinity'::DATE", "INTERVAL 1 DAY", "(SELECT 1)", "$p", "$1", "?", "'a'::BLOB"]  # fmt: skip
_EXPRESSIONS = ["*", "#1", "COLUMNS(*)", "count(*)", "row_number() OVER ()", "unnest([1, 2])", "a.b", '""', '"a ""b"', "_", "ALL", "()", "(1, 2)"]  # fmt: skip
_SIGNS = [*"()[]{},;.'\"$-=<%:\n", "=>", "/*", "--", "$$", "e'\\", "::", "\n.help ", "\ud800", *ODD_TEXT]
_SQL_WORDS = ["SELECT", "AS", "JOIN", "AND", "NOT", "IN", "DESC", "NULLS", "RECURSIVE", "UNION", "COPY", "SPARK", "HIERARCHY"]  # fmt: skip
_HOSTS = ["EXPLAIN {}", "EXPLAIN ANALYZE {}", "PLOT {}", "PLOT {}", "FROM ({})", "WITH w AS ({}) FROM w", "CREATE MODEL z AS {}; FROM z; PLOT z", "EVALUATE {}", "DESCRIBE {}", "SELECT ({})", "CREATE TABLE z AS {}"]  # fmt: skip


@cache
def _scripts():
    """The statements of each. The sandbox has tables in place of the sample files."""
    texts = [re.sub(r"\n>.*", "", path.read_text("utf-8")) for path in sorted(ROOT.glob("tests/golden/*.txt"))]
    for page in sorted(ROOT.glob("docs/*.md")):
        texts.append("\n\n".join(re.findall(r"(?s)```sql\n(.*?)```", page.read_text("utf-8"))))
    texts = [re.sub(r"LOAD TABLE (\w+) FROM", r"CREATE TABLE \1 AS FROM", text) for text in texts if text]
    texts = [re.sub(r" TO '\w+\.\w+'", "", re.sub(r"'(\w+)\.csv'", r"\1_csv", text)) for text in texts]
    return [[one.strip() for one in re.split(r"\n\n|;\s", text) if one.strip()] for text in texts]


def _pieces(text):
    """Each token, with the space after it."""
    starts = [token.start for token in scan(SourceText(text))]
    return [text[start:end] for start, end in pairwise([*starts, None])]


@cache
def _clauses():
    return [clause for script in _scripts() for one in script for clause in _clauses_of(one)]


def _clauses_of(text):
    return re.split(r"(?<![A-Z] )(?=\b[A-Z]{2,}\b)", text + " ")


class _Writer:
    """Writes statements about the tables of one script."""

    def __init__(self, script):
        self._script = script
        pieces = [piece.strip() + " " for statement in script for piece in _pieces(statement)]
        self._names = [piece for piece in pieces if piece[0].islower()] or ["x "]
        self._capitals = [piece for piece in pieces if piece[0].isupper()] or ["x "]
        self._values = [f"{value} " for value in (*NUMBERS, *_VALUES)]
        self._operands = [*self._values, *(f"{expression} " for expression in _EXPRESSIONS)]
        self._words = [*self._operands, *_SIGNS, *(f"{word} " for word in (*grammar.spellings().values(), *_SQL_WORDS))]
        self._words.sort()

    def statement(self, random):
        text, chance = random.choice(self._script), random.random()
        if chance < 0.08:
            text = self._from_grammar(random)
        elif chance < 0.3:
            clauses = _clauses_of(text)
            others = _clauses() if chance < 0.15 else _clauses_of(random.choice(self._script))
            clauses.insert(random.randint(1, len(clauses)), random.choice(others))
            text = "".join(clauses)
        if is_hosted := random.random() < 0.2:
            text = random.choice(_HOSTS).replace("{}", text)
        if (chance < 0.3 or is_hosted) and random.random() < 0.7:
            return text
        names = random.choice([self._names, self._operands])
        return mutated(random, _pieces(text), self._words, lambda piece: self._alike(piece, names))

    def _alike(self, piece, names):
        return self._values if piece[:1] in "'0123456789" else names if piece[:1].islower() else ()

    def _from_grammar(self, random):
        history, words = (), []
        while len(words) < 30:
            terminal = random.choice(sorted(grammar.expected("statement", history)))
            if terminal == grammar.END:
                break
            history += (terminal,)
            fillers = {"STATEMENT": self._script, "PATH": ["'a.svg'"], "SQL": random.choice([self._names, self._operands, self._capitals])}  # fmt: skip
            words.append(grammar.spellings().get(terminal) or random.choice(fillers.get(terminal, self._names)))
        return " ".join(words)


class Statements:
    @contextmanager
    def round(self, random, folder, data):
        """An interpreter, the inputs for it, and what to do with each."""
        script = random.choice(_scripts())
        with mql.connect(shutil.copy(_samples(folder), folder / "round.db"), sandbox=True) as db:
            for statement in script:
                if statement.startswith("CREATE"):
                    with suppress(mql.Error):
                        db.execute(statement)
            vocabulary = db.vocabulary()

            def attempt(case):
                text, cursor = case
                is_complete(text)
                for typed in (text, text[:cursor]):
                    roles(typed, {"SELECT"})
                    assistant.hint_at(typed, cursor)
                complete(db, vocabulary, text[: cursor if cursor % 2 else None], cursor)
                db.execute("BEGIN")
                try:
                    _show(db.execute(text, {"p": 1}))
                finally:
                    with suppress(mql.Error):
                        db.execute("ROLLBACK")

            writer = _Writer(script)
            yield db, drawn(lambda random: (text := writer.statement(random), random.randint(0, len(text)))), attempt


def _show(result):
    str(result)
    if result.plot:
        result.plot.text(80)
        result.plot.svg()


@cache
def _samples(folder):
    files = {f"TABLE {path.stem}_csv": path.name for path in EXAMPLES.glob("data/*.csv")}
    files |= {"NETWORK house": "burglary.bif", "SEQUENCES clicks": "clicks.txt", "SERIES shapes": "shapes.txt"}
    with mql.connect(folder / "samples.db") as db:
        for what, name in files.items():
            db.execute(f"LOAD {what} FROM $path", {"path": EXAMPLES / "data" / name})
    return folder / "samples.db"
