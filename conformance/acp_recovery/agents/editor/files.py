"""Serves `fs/*` in the sandbox.

The worker is not confined as the agent is, so a path is checked and then walked with no link followed. An agent that
swaps a folder for a link in between gets an error.
"""

import errno
import io
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from acp_recovery.agents.editor.requests import Refused, read_params
from acp_recovery.isolation.sandbox import Sandbox
from acp_recovery.protocol.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, NOT_FOUND, Json, RpcError
from acp_recovery.text import excerpt, quoted

MAX_FILE_BYTES = 32 * 1024 * 1024
_LONGEST_PATH = 4096

_Count = Annotated[int, Meta(ge=0, lt=2**32)]


class _Read(Struct):
    path: str
    line: _Count | None = None
    limit: _Count | None = None


class _Write(Struct):
    path: str
    content: str


class Files:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    async def read(self, params: Any) -> Json:
        request = read_params(params, _Read)
        with self._folder_of(request.path, create=False) as (folder, name), ExitStack() as opened:
            descriptor = _open(opened, name, os.O_RDONLY | os.O_NONBLOCK, folder)  # It may be a FIFO.
            _check_plain(request.path, os.fstat(descriptor))
            with open(descriptor, "rb", closefd=False) as file:
                data = file.read(MAX_FILE_BYTES + 1)
        _check_size(request.path, data)
        first = max((request.line or 1) - 1, 0)
        lines = islice(io.BytesIO(data), first, None if request.limit is None else first + request.limit)
        try:
            return {"content": b"".join(lines).decode()}
        except UnicodeDecodeError:
            raise RpcError(INTERNAL_ERROR, f"{quoted(request.path)} is not text in UTF-8.") from None

    async def write(self, params: Any) -> Json:
        """Replace the file as a whole. An agent cannot rename through ACP, so it must not lose what a file held."""
        request = read_params(params, _Write)
        _check_size(request.path, data := request.content.encode())
        with self._folder_of(request.path, create=True) as (folder, name):
            mode = 0o644
            with suppress(FileNotFoundError):
                _check_plain(request.path, status := os.stat(name, dir_fd=folder, follow_symlinks=False))
                mode = status.st_mode & 0o777
            # Where seccomp makes the disk full, it does so for the agent's own calls alone.
            if self._sandbox.disk_is_full and data:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            _replace(folder, name, data, mode)
        return {}

    @contextmanager
    def _folder_of(self, path: str, *, create: bool) -> Iterator[tuple[int, str]]:
        """The open folder that holds the file, and the file's name. An OSError in the block becomes the response."""
        if not os.path.isabs(path) or "\0" in path or len(path) > _LONGEST_PATH:
            raise RpcError(INVALID_PARAMS, f"Invalid params: {quoted(path)} is not an absolute path.")
        try:
            root, real = self._sandbox.root, Path(os.path.realpath(path))
            if root not in real.parents:
                # An agent that looks for its instructions in each parent folder goes on only after a miss.
                code, miss = (INVALID_PARAMS, "") if create else (NOT_FOUND, ". Resource not found")
                raise Refused(f"the file {quoted(path)}", f"it is outside the sandbox{miss}", code)
            with ExitStack() as opened:
                folder = _open(opened, str(root), os.O_DIRECTORY)
                for name in real.parent.relative_to(root).parts:
                    if create:
                        with suppress(FileExistsError):
                            os.mkdir(name, dir_fd=folder)
                    folder = _open(opened, name, os.O_DIRECTORY, folder)
                yield folder, real.name
        except FileNotFoundError:
            raise RpcError(NOT_FOUND, f"Resource not found: {excerpt(path)}", {"uri": path}) from None
        except OSError as error:
            raise RpcError(INTERNAL_ERROR, f"{error.strerror}: {quoted(path)}") from None


def _open(opened: ExitStack, name: str, flags: int, folder: int | None = None) -> int:
    descriptor = os.open(name, flags | os.O_NOFOLLOW, 0o600, dir_fd=folder)
    opened.callback(os.close, descriptor)
    return descriptor


def _replace(folder: int, name: str, data: bytes, mode: int) -> None:
    draft = f".acp-{os.urandom(8).hex()}"
    try:
        with ExitStack() as opened:
            descriptor = _open(opened, draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, folder)
            opened.enter_context(open(descriptor, "wb", closefd=False)).write(data)
            os.fchmod(descriptor, mode)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)


def _check_plain(path: str, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(status.st_mode) or status.st_nlink != 1:
        raise Refused(f"the file {quoted(path)}", "it is not a regular file with one name")


def _check_size(path: str, data: bytes) -> None:
    if len(data) > MAX_FILE_BYTES:
        raise Refused(f"the file {quoted(path)}", f"it has more than {MAX_FILE_BYTES >> 20} MiB")
