"""The latest results, kept so that they can be paged, drawn and downloaded without the database."""

import secrets
import threading

from mql.errors import Error
from mql.result import Result
from mql.web.limits import Limits, megabytes
from mql.web.refusals import RequestError


class KeptResults:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        # The one that was used longest ago comes first.
        self._results: dict[str, Result] = {}
        self._lock = threading.Lock()

    def keep(self, result: Result) -> str:
        most, name = self._limits.kept_bytes, secrets.token_hex(8)
        if _size(result) > most:
            hint = "add a LIMIT, or keep it in the database with CREATE TABLE ... AS"
            raise Error(f"the result is larger than the limit of {megabytes(most)}", hint, result.statement)
        with self._lock:
            results = self._results
            results[name] = result
            while len(results) > self._limits.kept_results or sum(map(_size, results.values())) > most:
                del results[next(iter(results))]
        return name

    def __getitem__(self, name: str) -> Result:
        with self._lock:
            if name not in self._results:
                raise RequestError(404, "this result is no longer kept", "run its statement again")
            result = self._results[name] = self._results.pop(name)
        return result


def _size(result: Result) -> int:
    return result.arrow().get_total_buffer_size()
