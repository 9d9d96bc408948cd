"""The agent process: its store, and which connection holds which session."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from acp_recovery.protocol import jsonrpc
from acp_recovery.protocol.channel import Channel
from acp_recovery.protocol.jsonrpc import RpcError
from acp_recovery.reference.agent.connection import Connection
from acp_recovery.reference.agent.params import Place
from acp_recovery.reference.agent.session import Client, Session
from acp_recovery.reference.agent.store import Store
from acp_recovery.reference.agent.transcript import Transcript


class Agent:
    connection_class: type[Connection] = Connection
    session_class: type[Session] = Session
    store_class: type[Store] = Store

    def __init__(self, folder: Path) -> None:
        self.store = self.store_class(folder)
        self.sessions: dict[str, Session] = {}
        self._handover = asyncio.Lock()

    async def serve(self, channel: Channel) -> None:
        connection = self.connection_class(channel, self)
        try:
            await connection.listen()
        finally:
            await connection.wind_down()

    def create(self, cwd: str) -> str:
        with _store_errors("saved"):
            return self.store.create(cwd)

    async def fork(self, session_id: str, cwd: str) -> str:
        """The id of a copy of the session as it is now. The session itself goes on undisturbed."""
        async with self._handover:
            with _store_errors("forked", session_id):
                if held := self.sessions.get(session_id):
                    return self.store.fork(held.transcript, cwd)
                with closing(self._open_transcript(session_id)) as parent:
                    return self.store.fork(parent, cwd)

    async def delete(self, session_id: str) -> None:
        async with self._handover:
            if held := self.sessions.pop(session_id, None):
                await held.close()
            with _store_errors("deleted", session_id):
                self.store.delete(session_id)

    async def open(self, session_id: str, place: Place, client: Client) -> Session:
        """Give the session to this client. One that held it may be half-open, so its turn is ended unasked."""
        async with self._handover:
            if held := self.sessions.pop(session_id, None):
                await held.close()
            with _store_errors("opened", session_id):
                transcript = self._open_transcript(session_id)
            session = self.sessions[session_id] = self.session_class(session_id, transcript, place, client)
            return session

    async def release(self, session: Session) -> None:
        async with self._handover:
            if self.sessions.get(session.id) is session:
                await self.sessions.pop(session.id).close()

    async def close(self) -> None:
        for session in list(self.sessions.values()):
            await self.release(session)

    def unknown_session(self, session_id: str) -> RpcError:
        return RpcError(jsonrpc.NOT_FOUND, "Session not found", {"sessionId": session_id})

    def log(self, message: str) -> None:
        print(f"acp-recovery agent: {message}", file=sys.stderr, flush=True)

    def _open_transcript(self, session_id: str) -> Transcript:
        try:
            return self.store.open(session_id)
        except FileNotFoundError:
            raise self.unknown_session(session_id) from None


@contextmanager
def _store_errors(verb: str, session_id: str | None = None) -> Iterator[None]:
    try:
        yield
    except BlockingIOError:
        message = "The session is open in another process. Close it there, then try again."
        raise RpcError(jsonrpc.INVALID_REQUEST, message, {"sessionId": session_id}) from None
    except OSError as error:
        raise RpcError(jsonrpc.INTERNAL_ERROR, f"The session could not be {verb}: {error}") from None
