"""A folder with a transcript for each session."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.reference.agent.records import encode_record
from acp_recovery.reference.agent.transcript import Transcript, find_records
from acp_recovery.reference.recovery.entries import NOTE

FORMAT = 1
_SESSION_ID = re.compile(r"[A-Za-z0-9_-]{1,128}")


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(12).hex()}"


def default_folder() -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (state if state.is_absolute() else Path.home() / ".local/state") / "acp-recovery/sessions"


class Store:
    transcript_class: type[Transcript] = Transcript

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def create(self, cwd: str) -> str:
        """The id of a new, empty session."""
        session_id = new_id("session")
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.path_of(session_id)
        path.touch(mode=0o600, exist_ok=False)
        try:
            with path.open("wb") as file:
                file.write(encode_record(0, {"role": NOTE, "format": FORMAT, "cwd": cwd}))
            _sync(path)
            _sync(self.folder)
        except OSError:
            path.unlink()
            raise
        return session_id

    def open(self, session_id: str) -> Transcript:
        """Open a session. Raises FileNotFoundError if it is unknown, or BlockingIOError if another process has it."""
        transcript = self.transcript_class(self.path_of(session_id))
        if transcript.is_empty():
            transcript.close()
            raise FileNotFoundError(session_id)
        return transcript

    def fork(self, parent: Transcript, cwd: str) -> str:
        """The id of a new session that has its own copy of the parent's history."""
        session_id = self.create(cwd)
        with closing(self.open(session_id)) as transcript:
            try:
                transcript.inherit(parent)
            except OSError:
                transcript.delete()
                raise
        return session_id

    def delete(self, session_id: str) -> None:
        """Remove a session, if there is one. Raises BlockingIOError if another process has it."""
        with suppress(FileNotFoundError), closing(self.transcript_class(self.path_of(session_id))) as transcript:
            transcript.delete()
            _sync(self.folder)

    def path_of(self, session_id: str) -> Path:
        if not _SESSION_ID.fullmatch(session_id):
            raise FileNotFoundError(session_id)
        return self.folder / f"{session_id}.jsonl"

    def sessions(self) -> list[Json]:
        """Each session as `session/list` describes it, the latest first."""
        return sorted(self._describe_all(), key=lambda session: session["updatedAt"], reverse=True)

    def _describe_all(self) -> Iterator[Json]:
        for path in self.folder.glob("*.jsonl"):
            with suppress(OSError):
                if record := next(find_records(path, "cwd"), None):
                    updated = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(path.stat().st_mtime))
                    yield {"sessionId": path.stem, "cwd": record["cwd"], "updatedAt": updated}


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
