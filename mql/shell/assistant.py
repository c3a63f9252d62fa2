"""Completion, colours and the status line, as prompt_toolkit wants them. Whatever may be slow is on another thread."""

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

from mql.data.schema import Vocabulary
from mql.shell import status
from mql.shell.completion import complete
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
    def _vocabulary(self) -> Future[Vocabulary]:
        self._worker.submit(grammar.spellings)
        return self._worker.submit(self._session.interpreter.vocabulary)

    def begin_prompt(self) -> None:
        self._state, self._hint = status.state(self._session), status.hint("", 0)

    def follow(self, buffer: Buffer, application: Application[str]) -> None:
        document = buffer.document

        def update() -> None:
            if buffer.document == document:
                is_short = len(document.text) <= _LONGEST
                self._hint = status.hint(document.text, document.cursor_position) if is_short else ""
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
