"""Content that is compressed with gzip or zstd, as a row of frames. gzip calls a frame a member."""

import re
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

MAX_EXPANDED_BYTES = 256 * 1024 * 1024
TOO_LARGE = f"expands to more than {MAX_EXPANDED_BYTES >> 20} MiB, which is the limit"

# A decompressor copies the input that follows its frame, so it gets a little at a time.
_INPUT_BYTES = 8 * 1024
# What each call of a decompressor counts towards the limit, so that millions of empty frames are refused too.
_STEP_BYTES = 256
_GZIP = 16 + zlib.MAX_WBITS


class TooLarge(Exception):
    """The content expands past the limit. `start` is the beginning of what it expands to."""

    def __init__(self, start: bytes) -> None:
        self.start = start


@dataclass(frozen=True)
class Codec:
    """A format. `start` matches the first bytes of a frame, and `flush` makes all input so far readable.

    Each frame that holds data starts with `magic`, which is much faster to search for.
    """

    name: str
    magic: bytes
    start: re.Pattern[bytes]
    compress: Callable[[bytes], bytes]
    compressor: Callable[[], Any]
    decompressor: Callable[[], Any]
    flush: int

    def stream(self, *writes: bytes) -> list[bytes]:
        """What each write adds to a frame that is kept open."""
        compressor = self.compressor()
        return [compressor.compress(write) + compressor.flush(self.flush) for write in writes]


CODECS = (
    Codec(
        "gzip",
        b"\x1f\x8b\x08",
        re.compile(rb"\x1f\x8b\x08"),
        lambda plain: zlib.compress(plain, wbits=_GZIP),
        lambda: zlib.compressobj(wbits=_GZIP),
        lambda: zlib.decompressobj(_GZIP),
        zlib.Z_SYNC_FLUSH,
    ),
    Codec(
        "zstd",
        b"\x28\xb5\x2f\xfd",
        re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # The second is a frame that readers skip.
        zstd.compress,
        zstd.ZstdCompressor,
        zstd.ZstdDecompressor,
        zstd.ZstdCompressor.FLUSH_BLOCK,
    ),
)


@dataclass(frozen=True)
class Frame:
    """A frame as it is stored, and what can be read of it. It may have no end, as after a crash, or an error."""

    raw: bytes | memoryview
    plain: bytes
    is_whole: bool = True
    error: str = ""


def codec_of(content: bytes) -> Codec | None:
    return next((codec for codec in CODECS if codec.start.match(content)), None)


def frames_of(content: bytes, room: int = MAX_EXPANDED_BYTES) -> list[Frame]:
    """The frames, which together have every byte. Content that is not compressed is one frame. Raises TooLarge."""
    codec = codec_of(content)
    return list(_Reader(codec, content, room).frames()) if codec else [Frame(content, content)]


def expanded(content: bytes, room: int = MAX_EXPANDED_BYTES) -> bytes:
    return b"".join(frame.plain for frame in frames_of(content, room))


class _Reader:
    """Reads on past a frame that is torn or corrupt, since an agent may have appended more after it."""

    def __init__(self, codec: Codec, content: bytes, room: int) -> None:
        self._codec, self._content, self._room = codec, memoryview(content), room
        self._start = b""

    def frames(self) -> Iterator[Frame]:
        offset, size = 0, len(self._content)
        while offset < size:
            frame = self._read(offset, size)
            if not frame.is_whole and (following := self._next_good(offset)) < size:
                frame = self._read(offset, following)
            offset += len(frame.raw)
            yield frame

    def _next_good(self, after: int) -> int:
        """Where the next frame starts that can be read. Compressed bytes can look like a start by chance."""
        starts = (match.start() for match in self._codec.start.finditer(self._content, after + 1))
        for start, following in pairwise(chain(starts, [len(self._content)])):
            frame = self._read(start, following)
            if frame.is_whole or (frame.plain and not frame.error):
                return start
        return len(self._content)

    def _read(self, start: int, end: int, bytewise_from: int | None = None) -> Frame:
        decompressor, parts = self._codec.decompressor(), list[bytes]()
        switch = end if bytewise_from is None else bytewise_from
        for offset, following in pairwise(chain(range(start, switch, _INPUT_BYTES), range(switch, end + 1))):
            self._take_room(_STEP_BYTES)
            try:
                parts.append(decompressor.decompress(self._content[offset:following], self._room + 1))
            except (zlib.error, zstd.ZstdError) as error:
                if bytewise_from is None:
                    # An error takes the output of its step with it, and an agent may be able to read that.
                    return self._read(start, end, bytewise_from=offset)
                return Frame(self._content[start:end], b"".join(parts), False, str(error))
            self._start += parts[-1][: _INPUT_BYTES - len(self._start)]
            self._take_room(len(parts[-1]))
            if decompressor.eof:
                stop = following - len(decompressor.unused_data)
                return Frame(self._content[start:stop], b"".join(parts))
        return Frame(self._content[start:end], b"".join(parts), False)

    def _take_room(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise TooLarge(self._start)
