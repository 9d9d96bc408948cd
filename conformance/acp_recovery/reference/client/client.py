"""Resume, else replay: a new session is owed the transcript, and a restored one is not."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from importlib.metadata import version
from itertools import takewhile
from pathlib import Path
from typing import Self

from acp_recovery.protocol.jsonrpc import Json, RpcError
from acp_recovery.protocol.requests import VERSIONS, McpServer, Request, Requests, read_capabilities
from acp_recovery.protocol.updates import Update
from acp_recovery.reference.client import decisions, framing
from acp_recovery.reference.client.connection import Connection
from acp_recovery.reference.client.decisions import Policy
from acp_recovery.reference.client.failures import (
    AgentUnavailable,
    AuthenticationRequired,
    HistoryUnavailable,
    PromptFailed,
    SettingsRefused,
)
from acp_recovery.reference.client.framing import Excerpt
from acp_recovery.reference.client.settings import ChoicesInMemory
from acp_recovery.reference.client.transports import Transport, responds
from acp_recovery.reference.client.values import ChoiceStore, Debt, History, Message, Reply, Session, SessionStore

# OSError covers a process that cannot start, a lost connection and a silence.
_AGENT_FAULTS = (RpcError, OSError)


class RecoveringClient:
    """One conversation with one agent, a turn at a time. Each step is a method that a subclass can replace."""

    def __init__(
        self,
        agent: Transport,
        history: History,
        sessions: SessionStore,
        *,
        choices: ChoiceStore | None = None,
        cwd: str | Path = ".",
        protocol: int = 1,
        context: str = "",
        agent_name: str = "agent",
        mcp_servers: Sequence[McpServer] = (),
        auth_method: str | None = None,
        policy: Policy | None = None,
    ) -> None:
        if protocol not in VERSIONS:
            raise ValueError(f"protocol must be 1 or 2, not {protocol!r}")
        self.agent, self.history, self.sessions = agent, history, sessions
        self.cwd, self.protocol, self.mcp_servers = str(Path(cwd).absolute()), protocol, mcp_servers
        self.context, self.agent_name, self.auth_method = context, agent_name, auth_method
        self.choices, self.policy = choices or ChoicesInMemory(), policy or Policy()
        self._connection: Connection | None = None
        self._one_turn = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def turn(self, message: Message) -> Reply:
        """Send one message and wait for the answer; both go into the history. Raises `TurnFailed`."""
        async with self._one_turn:
            await self.history.append(message)
            try:
                return await self._deliver(message)
            except BaseException:
                # Whatever the agent still does must not be mistaken for the next turn.
                await self.close()
                raise

    async def choose(self, name: str, value: str) -> None:
        """Choose a setting, by its id or a category such as "mode" or "model". It is set before the next prompt."""
        async with self._one_turn:
            await self.choices.save_choice(name, value)
            if self._connection is not None:
                self._connection.settings.applied = False

    async def cancel(self) -> None:
        """Ask the agent to stop the prompt that it is working on, if any."""
        if self._connection is not None:
            await self._connection.cancel()

    async def close(self) -> None:
        """End the connection, and the process behind it. Another turn would open a new one."""
        connection, self._connection = self._connection, None
        if connection is not None:
            await connection.close()

    # Hooks

    def on_update(self, update: Update) -> None:
        """Live output of the current turn, as it comes."""

    def on_replayed(self, update: Update) -> None:
        """An update that is no part of a turn: replayed history, mostly."""

    def on_miss(self, reason: str) -> None:
        """The stored session is given up, and a new one will be seeded."""

    async def permit(self, request: Json) -> bool:
        """Decide a `session/request_permission`, given its params."""
        return False

    # Getting a session

    async def connect(self) -> Connection:
        """The open connection, or else a new one."""
        if self._connection is not None and not self._connection.closed.is_set():
            return self._connection
        await self.close()
        silence = self.policy.setup_silence
        try:
            connection = self._connection = Connection(await self.agent.open(silence), self)
            hello = Requests(self.protocol).initialize("acp-recovery", version("acp-recovery"))
            connection.agent = read_capabilities(await connection.call(hello, silence))
            if not 0 < connection.agent.version <= self.protocol:
                raise AgentUnavailable(f"the agent does not speak ACP v{self.protocol}")
            if self.auth_method is not None:
                await connection.call(connection.requests.authenticate(self.auth_method), silence)
        except _AGENT_FAULTS:
            await self.close()
            raise
        return connection

    async def open_session(self) -> tuple[Connection, Session]:
        """The stored session if it is live or can be restored, or else a new one."""
        if self._connection is not None and not await responds(self._connection.channel, self.policy.setup_silence):
            await self.close()
        if (stored := await self.sessions.load()) is not None:
            miss = await self.restore(stored)
            if miss is None:
                assert self._connection is not None
                return self._connection, stored
            self.on_miss(miss)
        connection = await self.connect()
        session = await self.new_session(connection)
        await self.sessions.save(session)
        return connection, session

    async def new_session(self, connection: Connection) -> Session:
        return Session(await connection.create(self.cwd, self.mcp_servers, self.policy.setup_silence), Debt.OWED)

    async def restore(self, session: Session) -> str | None:
        """Restore a session. Returns None once it is live on the connection, or else the reason for the miss."""
        if not self.is_usable(session):
            return "it is not known whether the session got the conversation"
        for pause in self.policy.pauses():
            await asyncio.sleep(pause)
            # An agent that cannot be reached says nothing of the session, so that is no miss.
            connection = await self.connect()
            if connection.session_id == session.id:
                return None
            if (request := self.restore_request(connection, session)) is None:
                return "the agent cannot restore sessions"
            try:
                replayed = await self.send_restore(connection, request)
            except _AGENT_FAULTS as error:
                if decisions.wants_credentials(error):
                    raise
                connection.session_id, miss = None, f"{request[0]} failed: {error}"
                if not isinstance(error, RpcError):
                    await self.close()
                if self.is_final_miss(error):
                    break
            else:
                if not decisions.came_back_blank(session, connection.agent, replayed):
                    return None
                connection.session_id = None
                return "the session came back blank"
        return miss

    def is_usable(self, session: Session) -> bool:
        return decisions.is_usable(session)

    def restore_request(self, connection: Connection, session: Session) -> Request | None:
        if (method := decisions.restore_method(connection.agent)) is None:
            return None
        return connection.requests.restore(session.id, self.cwd, self.mcp_servers, replay=method == "replay")

    async def send_restore(self, connection: Connection, request: Request) -> int:
        return await connection.restore(request, self.policy.setup_silence, self.policy.late_replay)

    def is_final_miss(self, error: Exception) -> bool:
        return decisions.is_final_miss(error)

    # Settings

    async def apply_choices(self, session: Session) -> None:
        """Set what the user chose wherever the session has something else. Raises `SettingsRefused`."""
        assert self._connection is not None
        connection, refused = self._connection, {}
        if connection.settings.applied:
            return
        for name, value in (await self.choices.chosen()).items():
            try:
                await connection.set(session.id, name, value, self.policy.setup_silence)
            except RpcError as error:
                if decisions.wants_credentials(error):
                    raise
                refused[name] = str(error)
        for name in refused:
            await self.choices.save_choice(name, None)
        if refused:
            raise SettingsRefused(refused)
        connection.settings.applied = True

    async def follow_settings(self) -> None:
        """Keep what the agent has changed, as when it leaves a planning mode, for the next session."""
        if self._connection is not None and self._connection.settings.applied:
            for name, value in (await self.choices.chosen()).items():
                if (setting := self._connection.settings.find(name)) and setting.current != value:
                    await self.choices.save_choice(name, setting.current)

    # Seeding

    def is_owed(self, session: Session) -> bool:
        return session.debt is not Debt.PAID

    async def record_debt(self, session: Session, debt: Debt) -> None:
        await self.sessions.save(Session(session.id, debt))

    async def earlier(self, live: Message) -> AsyncIterator[Sequence[Message]]:
        """The pages of the history, up to the live message."""
        async for page in self.history.pages():
            before = list(takewhile(lambda message: message.id != live.id, page))
            yield before
            if len(before) < len(page):
                return

    def fit(self, older: Excerpt, page: Sequence[Message]) -> Excerpt:
        return framing.format_history(page, self.policy.budget, older)

    async def excerpt(self, live: Message) -> Excerpt:
        excerpt, pages = Excerpt(), self.earlier(live)
        try:
            while True:
                async with asyncio.timeout(self.policy.setup_silence):
                    if (page := await anext(pages, None)) is None:
                        return excerpt
                excerpt = self.fit(excerpt, page)
        except Exception as error:  # The source is the caller's, and may raise anything.
            raise HistoryUnavailable(f"the history could not be read: {error!r}") from error

    def nonce(self, live: Message, excerpt: Excerpt) -> str:
        fresh = iter(lambda: secrets.token_hex(8), "")
        return framing.unused_nonce(fresh, [*excerpt.entries, framing.attribute(live)])

    def compose(self, live: Message, excerpt: Excerpt, context: str) -> str:
        return framing.frame(live, excerpt, self.nonce(live, excerpt), context)

    # Prompting

    def may_resend(self, error: Exception) -> bool:
        return decisions.never_left(error)

    async def _deliver(self, message: Message) -> Reply:
        for pause in self.policy.pauses():
            await asyncio.sleep(pause)
            try:
                connection, session = await self.open_session()
                await self.apply_choices(session)
            except _AGENT_FAULTS as error:
                if decisions.wants_credentials(error):
                    raise AuthenticationRequired(f"the agent wants credentials: {error}") from error
                cause: Exception = error
            else:
                try:
                    outcome = await self._prompt(connection, session, message)
                finally:
                    await self.follow_settings()
                if isinstance(outcome, Reply):
                    return outcome
                cause = outcome
            await self.close()
        raise AgentUnavailable(f"the agent could not be given the message: {cause}") from cause

    async def _prompt(self, connection: Connection, session: Session, message: Message) -> Reply | Exception:
        """Send the prompt and wait for its turn. An error is returned, not raised, where it is safe to try again."""
        owed = self.is_owed(session)
        excerpt, context = (await self.excerpt(message), self.context) if owed else (Excerpt(), "")
        text, seeds = self.compose(message, excerpt, context), bool(excerpt.entries or context)
        if owed:
            await self.record_debt(session, Debt.IN_DOUBT if seeds else Debt.PAID)
        try:
            turn = await connection.prompt(session.id, text, self.policy.turn_silence)
        except _AGENT_FAULTS as error:
            if owed and decisions.never_left(error):
                await self.record_debt(session, Debt.OWED)
            if self.may_resend(error):
                return error
            if decisions.wants_credentials(error):
                raise AuthenticationRequired(f"the agent wants credentials: {error}", may_have_run=True) from error
            raise PromptFailed(f"the turn did not finish: {error}", may_have_run=True) from error
        if turn.stop_reason == "error":
            raise PromptFailed("the agent ended the turn with an error", may_have_run=True)
        if answer := turn.text:
            await self.history.append(Message(self.agent_name, answer, answers=message.id))
        if seeds:
            await self.record_debt(session, decisions.debt_after(turn.stop_reason))
        return Reply(answer, turn.stop_reason, session.id, len(excerpt.entries), excerpt.cut)
