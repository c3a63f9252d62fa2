"""Completion, colours and the status line, as prompt_toolkit wants them. Whatever may be slow is on another thread."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.formatted_text.utils import split_lines
from prompt_toolkit.lexers import Lexer

from mql.data.schema import SqlVocabulary
from mql.shell.completion import complete
from mql.shell.cursor import Cursor
from mql.shell.session import Session
from mql.syntax import grammar
from mql.syntax.highlighting import roles
from mql.wording import printable

# Every key would have all the text read again, so a long paste goes without colours and hints.
_LONGEST = 10_000


class Assistant(Completer, Lexer):
    def __init__(self, session: Session) -> None:
        self._session = session
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="mql-prompt")
        self._state = self._hint = ""

    @cached_property
    def _vocabulary(self) -> Future[SqlVocabulary]:
        self._worker.submit(grammar.spellings)
        return self._worker.submit(self._session.interpreter.vocabulary)

    def begin_prompt(self) -> None:
        self._state, self._hint = session_state(self._session), hint_at("", 0)

    def follow(self, buffer: Buffer, application: Application[str]) -> None:
        document = buffer.document

        def update() -> None:
            if buffer.document == document:
                is_short = len(document.text) <= _LONGEST
                self._hint = hint_at(document.text, document.cursor_position) if is_short else ""
                application.invalidate()

        self._vocabulary.add_done_callback(lambda _: self._worker.submit(update))

    def status_line(self) -> StyleAndTextTuples:
        return [("bold", f" {printable(self._state)} "), ("", f" {printable(self._hint)}")]

    def get_completions(self, document: Document, _: CompleteEvent) -> Iterator[Completion]:
        interpreter, vocabulary = self._session.interpreter, self._vocabulary.result()
        for text, about, replaces, _is_spare in complete(
            interpreter, vocabulary, document.text, document.cursor_position
        ):
            yield Completion(text, -replaces, printable(text), printable(about))

    def invalidation_hash(self) -> bool:
        return "_vocabulary" in vars(self) and self._vocabulary.done()

    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        text, at = document.text, 0
        fragments: StyleAndTextTuples = []
        if self.invalidation_hash() and len(text) <= _LONGEST:
            for start, end, role in roles(text, self._vocabulary.result().reserved):
                fragments += [("", text[at:start]), (f"class:{role}", text[start:end])]
                at = end
        return list(split_lines([*fragments, ("", text[at:])])).__getitem__


def session_state(session: Session) -> str:
    interpreter = session.interpreter
    parts = [
        interpreter.path.name if interpreter.path else "in memory",
        "read-only" if interpreter.read_only else "",
        {"open": "in a transaction", "failed": "the transaction failed: ROLLBACK"}.get(interpreter.transaction() or ""),
        session.format * (session.format != "table"),
        session.output and f"to {os.path.basename(session.output)}",
    ]
    return " | ".join(filter(None, parts))


def hint_at(text: str, position: int) -> str:
    """What would help at the cursor."""
    if not text.strip():
        return "Tab completes, Ctrl-R searches, Ctrl-D leaves"
    cursor = Cursor.at(text, position)
    if cursor is None or not cursor.specs:
        return "a semicolon ends the statement" if "\n" in text else ""
    recent = [cursor.typed.upper(), cursor.key(), cursor.key(2)]
    if option := next(filter(None, map(cursor.options.get, recent)), None):
        return f"{option.name} {option.form.synopsis}".strip() + f": {option.description}"
    spec, written = cursor.specs[0], [*cursor.reading.words, cursor.typed.upper()]
    needed = [f"{slot.words} {slot.takes}" for slot in spec.clauses if slot.needed and slot.words not in written]
    return f"{spec.title} needs {', '.join(needed)}" if needed else f"{spec.title}: {spec.summary}"
