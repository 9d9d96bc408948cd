"""A lab is a helper process that carries out one job after another, each worker having its own.

It exists so that isolation never touches the pytest process. The lab enters the namespaces, so the model, the proxy and
the agent share one loopback. It adopts orphans. And it cleans up when its stdin ends, which happens however its owner
dies. What a job means is up to the lab's bench: a module that calls `serve`.
"""

import os
import struct
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import IO, Any

import msgspec

from acp_recovery.isolation.killing import LAB_VARIABLE, kill_dwellers
from acp_recovery.isolation.sandbox import remove_tree
from acp_recovery.report.model import Result

LENGTH = struct.Struct(">Q")


class Setup(msgspec.Struct, frozen=True):
    """`shared` is a folder that the labs of a run have in common. `settings` is for the bench, in MessagePack."""

    bench: str
    settings: bytes
    shared: str
    network: bool = False


class Outcome(msgspec.Struct, frozen=True):
    """What a job gives. `history` is the content of a history file."""

    result: Result
    history: bytes
    isolation: str = ""


class LabFailed(Exception):
    """A fault of the suite's own."""


class Lab:
    def __init__(self, setup: Setup) -> None:
        self._root = Path(tempfile.mkdtemp(prefix=lab_prefix(Path(setup.shared)))).resolve()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        # A session of its own keeps Ctrl-C from it, so that it is told to stop in one way only.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", setup.bench, str(self._root)],
            env={**os.environ, LAB_VARIABLE: str(self._root)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=True,
        )
        self._send(msgspec.msgpack.encode(setup))

    def run(self, job: Any) -> Outcome:
        """`job` is a value that the bench knows, or its MessagePack."""
        self._send(job if isinstance(job, bytes) else msgspec.msgpack.encode(job))
        assert self._process.stdout is not None
        reply = read_frame(self._process.stdout)
        if reply is None:
            self._errors.seek(0)
            said = self._errors.read().decode(errors="replace").strip()[-2000:]
            raise LabFailed(f"The suite's helper process ended with status {self._process.wait()}. {said}".strip())
        return msgspec.msgpack.decode(reply, type=Outcome)

    def interrupt(self) -> None:
        """Make a `run` in another thread raise LabFailed."""
        self._process.terminate()

    def close(self) -> None:
        for stream in (self._process.stdin, self._process.stdout, self._errors):
            with suppress(OSError):
                assert stream is not None
                stream.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(20)
        if self._root.exists():
            kill_dwellers(self._root)
            self._process.kill()
            self._process.wait()
            remove_tree(self._root)

    def __enter__(self) -> "Lab":
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.close()

    def _send(self, data: bytes) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            write_frame(self._process.stdin.fileno(), data)


def lab_prefix(shared: Path) -> str:
    """How the folders of one run's labs begin. They are not inside `shared`, as a socket's path must be short."""
    return f"acp-lab-{shared.name[-8:]}-"


def write_frame(descriptor: int, data: bytes) -> None:
    left = memoryview(LENGTH.pack(len(data)) + data)
    while left:
        left = left[os.write(descriptor, left) :]


def read_frame(stream: IO[bytes]) -> bytes | None:
    head = stream.read(LENGTH.size)
    if len(head) < LENGTH.size:
        return None
    (size,) = LENGTH.unpack(head)
    data = stream.read(size)
    return data if len(data) == size else None
