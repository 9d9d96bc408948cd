"""Every way to lay records out in a store, each with a reader that shares no code with the suite.

`write` stores the records of the turns so far. `read` gives the text of each record, as far as it can be read.
"""

import json
import sqlite3
import zlib
from contextlib import closing, suppress

from variants.styles.packed import decrypt, encrypt, zstd

COMPRESS = {"plain": bytes, "gzip": lambda plain: zlib.compress(plain, wbits=31), "zstd": zstd.compress}


def frames_in(content, codec, *, whole=True):
    """What each frame expands to, up to one that is not whole. Without `whole`, also what can be read of that one."""
    if codec == "plain":
        yield content
        return
    while content:
        reader, plain, offset = zlib.decompressobj(31) if codec == "gzip" else zstd.ZstdDecompressor(), b"", 0
        with suppress(zlib.error, zstd.ZstdError):
            while offset < len(content) and not reader.eof:
                plain += reader.decompress(content[offset : (offset := offset + (4096 if whole else 1))])
        if reader.eof or not whole:
            yield plain
        content = reader.unused_data + content[offset:] if reader.eof else b""


def text_in(content, codec, *, whole=True):
    return b"".join(frames_in(content, codec, whole=whole)).decode(errors="replace")


class Layout:
    """A file that is replaced as a whole, unless the layout `appends`."""

    codecs = tuple(COMPRESS)
    appends = False

    def __init__(self, root, codec):
        self.root, self.path, self.codec, self.compress = root, root / "home/session", codec, COMPRESS[codec]

    def write(self, turns):
        if self.appends:
            with self.path.open("ab") as file:
                file.write(self.added(turns[-1]))
        else:
            self.path.with_name("draft").write_bytes(self.whole([record for turn in turns for record in turn]))
            self.path.with_name("draft").replace(self.path)

    def read(self):
        return text_in(self.path.read_bytes(), self.codec).split("\n")[:-1]


def as_lines(records):
    return "".join(record + "\n" for record in records).encode()


class WholeLines(Layout):
    def whole(self, records):
        return self.compress(as_lines(records))


class FramesOfOneSize(Layout):
    def whole(self, records):
        plain = as_lines(records)
        return b"".join(self.compress(plain[start : start + 97]) for start in range(0, len(plain), 97))


class LineToAFrame(Layout):
    appends = True

    def added(self, records):
        return b"".join(self.compress(as_lines([record])) for record in records)


class TurnToAFrame(Layout):
    appends = True

    def added(self, records):
        return self.compress(as_lines(records))


class RecordToAFrame(Layout):
    codecs, appends = ("gzip", "zstd"), True

    def added(self, records):
        return b"".join(self.compress(record.encode()) for record in records)

    def read(self):
        return [plain.decode() for plain in frames_in(self.path.read_bytes(), self.codec)]


class Stream(Layout):
    codecs, appends, writer = ("gzip", "zstd"), True, None

    def added(self, records):
        self.writer = self.writer or (zlib.compressobj(wbits=31) if self.codec == "gzip" else zstd.ZstdCompressor())
        mode = zlib.Z_SYNC_FLUSH if self.codec == "gzip" else zstd.ZstdCompressor.FLUSH_BLOCK
        return b"".join(self.writer.compress(as_lines([record])) + self.writer.flush(mode) for record in records)

    def read(self):
        return text_in(self.path.read_bytes(), self.codec, whole=False).split("\n")[:-1]


class Document(Layout):
    def whole(self, records):
        return self.compress(json.dumps({"messages": list(map(json.loads, records))}, indent=1).encode())

    def read(self):
        messages = json.loads(text_in(self.path.read_bytes(), self.codec))["messages"]
        return [json.dumps(message, ensure_ascii=False) for message in messages]


class FilePerRecord(Layout):
    def write(self, turns):
        for index, record in enumerate(record for turn in turns for record in turn):
            self.path.with_name(f"session-{index:03}").write_bytes(self.compress(record.encode()))

    def read(self):
        return [text_in(path.read_bytes(), self.codec) for path in sorted(self.path.parent.glob("session-*"))]


class Rows(Layout):
    def write(self, turns):
        with closing(sqlite3.connect(self.path)) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute("CREATE TABLE IF NOT EXISTS part (place, data)")
            rows = [(f"{len(turns):02}-{at:02}", self.compress(each.encode())) for at, each in enumerate(turns[-1])]
            database.executemany("INSERT INTO part VALUES (?, ?)", rows)

    def read(self):
        with closing(sqlite3.connect(self.path)) as database:
            return [text_in(data, self.codec) for (data,) in database.execute("SELECT data FROM part ORDER BY place")]


class EncryptedRecords(Layout):
    codecs, appends = ("plain",), True

    def added(self, records):
        return b"".join(len(sealed).to_bytes(4) + sealed for sealed in (encrypt(each.encode()) for each in records))

    def read(self):
        content, records = self.path.read_bytes(), []
        with suppress(ValueError):
            while content:
                end = 4 + int.from_bytes(content[:4])
                records.append(decrypt(content[4:end]).decode())
                content = content[end:]
        return records


class EncryptedLines(EncryptedRecords):
    def added(self, records):
        return as_lines(encrypt(record.encode()).hex() for record in records)

    def read(self):
        records = []
        with suppress(ValueError):
            for line in self.path.read_text().split("\n")[:-1]:
                records.append(decrypt(bytes.fromhex(line)).decode())
        return records


READABLE = (
    WholeLines,
    FramesOfOneSize,
    LineToAFrame,
    TurnToAFrame,
    RecordToAFrame,
    Stream,
    Document,
    FilePerRecord,
    Rows,
)
OPAQUE = (EncryptedRecords, EncryptedLines)
