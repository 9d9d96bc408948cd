"""Reads only the new end of a request that continues the one before it. Most of a long conversation's cost is here."""

from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from acp_recovery.model.bodies import understand
from acp_recovery.model.exchange import Dialect, ModelRequest, Refusal

# A shorter body is read whole in less time than it takes to keep it.
_LEAST_BYTES = 4096
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])


class _Accepted(NamedTuple):
    """A request with no refusal. Its body has its messages from `start` on, and `head` is all up to their end."""

    head: bytes
    start: int
    request: ModelRequest


class RequestReader:
    """Gives what `understand` gives. What is refused is read whole, as a refusal names a message by its index."""

    def __init__(self) -> None:
        self._last: dict[str, _Accepted] = {}  # by dialect

    def read(
        self, dialect: Dialect, path: str, raw: bytes, *, any_size: bool = False
    ) -> tuple[ModelRequest, list[Refusal]]:
        if (field := dialect.SEPARABLE_FIELD) is None or len(raw) < _LEAST_BYTES:
            return understand(dialect, path, raw, any_size=any_size)
        if (continued := self._continued(dialect, field, path, raw)) is not None:
            self._last[dialect.NAME] = continued
            return continued.request, []
        request, refusals = understand(dialect, path, raw, any_size=any_size)
        if _is_plain(request, refusals) and (span := _items_of(field, raw)) is not None:
            self._last[dialect.NAME] = _Accepted(raw[: span.stop], span.start, request)
        return request, refusals

    def _continued(self, dialect: Dialect, field: str, path: str, raw: bytes) -> _Accepted | None:
        last = self._last.get(dialect.NAME)
        if last is None or not raw.startswith(last.head) or not raw.startswith(b",", len(last.head)):
            return None
        without_old = raw[: last.start] + raw[len(last.head) + 1 :]
        new, refusals = understand(dialect, path, without_old)
        span = _items_of(field, without_old)
        if not _is_plain(new, refusals) or span is None or span.start != last.start:
            return None
        request = replace(new, parts=last.request.parts + new.parts)
        return _Accepted(raw[: span.stop + len(raw) - len(without_old)], last.start, request)


def _is_plain(request: ModelRequest, refusals: list[Refusal]) -> bool:
    """Whether nothing was found that is said of the body as a whole."""
    return not (refusals or request.huge_image or request.lone_surrogate)


def _items_of(field: str, body: bytes) -> range | None:
    """Where the items of this array stand. None if that is not certain."""
    try:
        array = bytes(_FIELDS.decode(body)[field])
    except ValueError, KeyError, RecursionError, msgspec.DecodeError:
        return None
    start = body.find(array)
    return range(start + 1, start + len(array) - 1) if body.find(array, start + 1) < 0 else None
