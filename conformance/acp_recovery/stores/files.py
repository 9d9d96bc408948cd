"""The only code that touches the sandbox's files: regular ones inside the root, never through a link."""

import os
import stat
from collections.abc import Container, Iterator
from pathlib import Path
from typing import BinaryIO

MAX_FILE_BYTES = 512 * 1024 * 1024


def _is_plain(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and status.st_size <= MAX_FILE_BYTES


def walk(folder: str | Path, without: Container[str] = ()) -> Iterator[tuple[str, os.stat_result]]:
    """Each file that a fault may touch. What vanishes meanwhile, or may not be read, is passed over.

    Folders that have a name in `without` are not entered.
    """
    folders = [folder]
    while folders:
        try:
            entries = list(os.scandir(folders.pop()))
        except OSError:
            continue
        for entry in entries:
            try:
                status = entry.stat(follow_symlinks=False)
            except OSError:
                continue
            if stat.S_ISDIR(status.st_mode):
                folders += [entry.path] * (entry.name not in without)
            elif _is_plain(status):
                yield entry.path, status


def may_touch(root: Path, path: Path) -> bool:
    try:
        inside = path.relative_to(root)
        return path.resolve() == root.resolve() / inside and _is_plain(path.lstat())
    except OSError, ValueError, RuntimeError:  # RuntimeError: a loop of links
        return False


def open_plain(path: str | Path, *, writable: bool = False) -> BinaryIO:
    """Open a regular file. It is checked once open, as a running agent may have put a link or a FIFO in its place."""
    flags = os.O_RDWR if writable else os.O_RDONLY
    descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not _is_plain(os.fstat(descriptor)):
        os.close(descriptor)
        raise OSError(f"{path} is not a regular file with one name and at most {MAX_FILE_BYTES} bytes")
    return os.fdopen(descriptor, "r+b") if writable else os.fdopen(descriptor, "rb")


def read(path: str | Path) -> bytes:
    """The content, or nothing. It is not mapped, since a mapped file that the agent shortens causes SIGBUS."""
    try:
        with open_plain(path) as file:
            return file.read()
    except OSError:
        return b""


def size(path: Path) -> int:
    try:
        return path.lstat().st_size
    except OSError:
        return 0


def write(root: Path, path: Path, content: bytes, *, create: bool = False) -> None:
    if create and not os.path.lexists(path) and path.parent.resolve() == root.resolve() / path.parent.relative_to(root):
        path.touch(exist_ok=False)
    if not may_touch(root, path):
        raise OSError(f"{path} is not a regular file inside {root}")
    mode = stat.S_IMODE(path.lstat().st_mode)
    path.chmod(mode | stat.S_IWUSR)  # content-addressed stores keep their files read-only
    try:
        with open_plain(path, writable=True) as file:
            file.write(content)
            file.truncate()
    finally:
        path.chmod(mode)


def delete(root: Path, path: Path) -> None:
    if may_touch(root, path):
        path.unlink()


def as_text(content: bytes) -> str:
    return content.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
