"""A file of text, compressed or not, as a list of pieces: its lines, its frames, or the whole of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from acp_recovery.history.stored import Shape
from acp_recovery.scenario.markers import labels_in
from acp_recovery.stores import archives, files
from acp_recovery.stores.archives import Frame
from acp_recovery.stores.records import is_one_record, structure_of

_BOM = "\ufeff".encode()


def split_lines(text: str) -> list[str]:
    """The lines with their endings. Only a line feed ends a line, because JSON may hold a raw U+2028."""
    *whole, rest = text.split("\n")
    return [line + "\n" for line in whole] + ([rest] if rest else [])


@dataclass(frozen=True)
class _Block:
    """Whole pieces, and the bytes that store them: one frame, or the frames that a piece runs through."""

    raw: bytes
    pieces: list[str]
    is_open: bool
    bom: bytes


class TextFile:
    """A change keeps every byte of the other pieces, and of the other frames.

    A file that expands past the limit has no pieces, and `too_large` has how it starts.
    """

    def __init__(self, content: bytes) -> None:
        self.codec, self.too_large = archives.codec_of(content), b""
        try:
            self.frames = archives.frames_of(content)
        except archives.TooLarge as refusal:
            self.frames, self.too_large = [], refusal.start
        self._blocks = [_block(frames) for frames in _together(self.frames)]
        self.pieces = [piece for block in self._blocks for piece in block.pieces]

    @cached_property
    def text(self) -> str:
        return "".join(self.pieces)

    @cached_property
    def shape(self) -> Shape | None:
        """The shape of store that it has, if it has one."""
        records = [structure_of(piece) is not None for piece in self.pieces if piece.strip()]
        if records == [True]:
            return "file-per-record" if is_one_record(labels_in(self.text)) else "json-document"
        return "json-lines" if _mostly(records) else None

    @property
    def looks_appended(self) -> bool:
        """Whether it may have grown a record at a time. One whole frame was written at once."""
        is_one_frame = self.codec is not None and [frame.is_whole for frame in self.frames] == [True]
        return self.shape == "json-lines" and not is_one_frame

    @property
    def problem(self) -> str:
        """Why some of it cannot be read. A frame with no end is no problem: a kill leaves that."""
        if self.too_large:
            return archives.TOO_LARGE
        offsets = accumulate((len(frame.raw) for frame in self.frames), initial=0)
        for offset, frame in zip(offsets, self.frames, strict=False):
            if self.codec and frame.error and any(frame.raw):  # gzip allows NULs as padding.
                return f"has a {self.codec.name} frame at byte {offset} that cannot be expanded: {frame.error}"
        return ""

    def edited(self, edits: Mapping[int, Sequence[str]]) -> bytes:
        """The content, with these texts in place of the piece at each index. They take the piece's line ending."""
        stored: list[bytes] = []
        for first, block in self._numbered():
            if not any(index in edits for index in range(first, first + len(block.pieces))):
                stored.append(block.raw)
            elif self.codec and len(block.pieces) == 1 and not block.is_open:
                ending = _ending(block.pieces[0])
                stored += (self._stored(block, text + ending) for text in edits[first])
            else:
                pieces = (_replaced(piece, edits.get(index)) for index, piece in enumerate(block.pieces, first))
                stored.append(self._stored(block, "".join(pieces)))
        return b"".join(stored)

    def write_of(self, index: int) -> tuple[int, bytes, bytes]:
        """The write that stored a piece: the index of its first piece, the bytes before it, and its own bytes.

        A whole frame is one write. One with no end is a stream, which like a plain file has a write for each piece.
        """
        *others, (first, block) = (pair for pair in self._numbered() if pair[0] <= index)
        before = b"".join(other.raw for _, other in others)
        if self.codec and not block.is_open:
            return first, before, block.raw
        writes = [block.bom + files.as_bytes("".join(self.pieces[first:index])), files.as_bytes(self.pieces[index])]
        earlier, own = self.codec.stream(*writes) if self.codec else writes
        return index, before + earlier, own

    def _numbered(self) -> Iterator[tuple[int, _Block]]:
        """Each block, with the index of its first piece."""
        return zip(accumulate((len(block.pieces) for block in self._blocks), initial=0), self._blocks, strict=False)

    def _stored(self, block: _Block, text: str) -> bytes:
        plain = block.bom + files.as_bytes(text)
        if self.codec is None:
            return plain
        return self.codec.stream(plain)[0] if block.is_open else self.codec.compress(plain)


def _together(frames: list[Frame]) -> Iterator[list[Frame]]:
    """The frames in groups that end where a piece ends."""
    if len(frames) < 2 or _is_json(b"".join(frame.plain for frame in frames)):
        yield frames
        return
    # Where each frame is a record, it needs no newline.
    by_frame = _mostly([_is_json(frame.plain) for frame in frames if frame.plain.strip()])
    group: list[Frame] = []
    for frame in frames:
        group.append(frame)
        if by_frame or not frame.is_whole or frame.plain.endswith(b"\n") or not (frame.plain or group[1:]):
            yield group
            group = []
    if group:
        yield group


def _block(frames: list[Frame]) -> _Block:
    plain = b"".join(frame.plain for frame in frames)
    bom = _BOM if plain.startswith(_BOM) else b""
    text = files.as_text(plain.removeprefix(bom))
    pieces = split_lines(text) if structure_of(text) is None else [text]
    is_open = any(not frame.is_whole for frame in frames if frame.plain)
    return _Block(b"".join(frame.raw for frame in frames), pieces, is_open, bom)


def _is_json(plain: bytes) -> bool:
    return structure_of(files.as_text(plain.removeprefix(_BOM))) is not None


def _mostly(are_json: list[bool]) -> bool:
    """Whether at least half are. An earlier fault may have damaged the others."""
    return bool(are_json) and 2 * sum(are_json) >= len(are_json)


def _ending(piece: str) -> str:
    return piece[len(piece.rstrip("\r\n")) :]


def _replaced(piece: str, texts: Sequence[str] | None) -> str:
    if texts is None:
        return piece
    return (_ending(piece) or "\n").join(texts) + _ending(piece) if texts else ""
