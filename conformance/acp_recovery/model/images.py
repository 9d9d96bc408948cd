"""The images that prompts attach. One of them is too wide for the provider."""

import base64
import re
import struct
import zlib

MAX_SIDE = 8000

# The signature of a PNG, its width and its height, as any dialect sends them.
_PNG_START = re.compile(rb"iVBORw0KGgo[A-Za-z0-9+/]{21}")


def png(*, huge: bool = False) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    width, height = MAX_SIDE + 100 if huge else 64, 64
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress((b"\0" + b"\x20\x80\xc0" * width) * height))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def holds_huge_image(body: bytes) -> bool:
    sides = (struct.unpack(">II", base64.b64decode(start)[16:]) for start in _PNG_START.findall(body))
    return any(max(pair) > MAX_SIDE for pair in sides)
