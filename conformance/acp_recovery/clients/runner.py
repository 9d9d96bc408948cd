"""Carries out the steps of a client scenario, and leaves what happened in the recorder."""

import asyncio
import os
import sys
from collections import Counter
from contextlib import suppress

import psutil

from acp_recovery.clients.driver import Driver
from acp_recovery.clients.faulty_agent import FaultyAgent
from acp_recovery.config.client_profile import ClientProfile
from acp_recovery.history import events as ev
from acp_recovery.history.client_events import fault_kind
from acp_recovery.history.client_view import BLOCK_BREAK, ClientStory
from acp_recovery.history.recorder import Abandon, Recorder
from acp_recovery.isolation import killing as processes
from acp_recovery.isolation.sandbox import Sandbox
from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.rules.client.turns import CHANCES, MOST_REQUESTS
from acp_recovery.rules.rule import excerpt
from acp_recovery.scenario import client_steps as steps
from acp_recovery.scenario.markers import Label
from acp_recovery.transports.recording import padding

_DOES_NOT_SEED = "The client does not seed a new session, and this scenario is about seeds."
# Nothing says when a client has noticed a death. The rules hold either way, so this only keeps the agent truly idle.
_IDLE_SECONDS = 0.2
_LAST_WRITES_SECONDS = 3.0


class Runner:
    def __init__(
        self, scenario: steps.Scenario, profile: ClientProfile, sandbox: Sandbox, env: dict[str, str], timeout: float
    ) -> None:
        # Only where the client has to give up does its patience cost time. Elsewhere it must outlast a busy machine.
        waits = any(fault.effect in ("hang", "slow") for fault in scenario.faults)
        self.recorder = Recorder(timeout)
        self.agent = FaultyAgent(scenario, self.recorder, timeout / (12 if waits else 3))
        self._scenario, self._profile, self._sandbox, self._env = scenario, profile, sandbox, env
        self._memory = self.agent.memory
        self._driver: Driver | None = None
        self._starts = 0
        self._address: Json = {}
        self._backlog: list[Json] = []

    async def perform(self) -> None:
        self._address = await self.agent.listen()
        await self._open()
        for step in self._scenario.step:
            await self._take(step)
        await self._provoke()
        if any(isinstance(step, steps.Kill) for step in self._scenario.step) and not self._story().faults:
            raise Abandon("The client keeps no agent running between turns, so there was none to kill.", "skipped")
        if self.recorder.missed:
            raise Abandon(self.recorder.missed)

    async def clear(self) -> None:
        await self.agent.close()
        await self._end_processes()

    async def _take(self, step: steps.Step) -> None:
        match step:
            case steps.Turn():
                for _ in range(step.repeat):
                    await self._turn(step)
            case steps.Restart():
                await self._restart()
            case steps.Kill() if self.agent.running:
                self.recorder.add(ev.Fault, kind="ws-reset" if "url" in self._address else "kill")
                await self.agent.kill()
                await asyncio.sleep(_IDLE_SECONDS)
            case steps.Forget():
                self.recorder.add(ev.Fault, kind="forget")
                self._memory.sessions.clear()
            case steps.Fault():
                self._memory.waiting.append(step)
            case steps.Provoke():
                await self._provoke()
            case steps.Verify():
                await self._verify()
            case steps.RequireSeed() if not self._story().seeds:
                raise Abandon(_DOES_NOT_SEED, "skipped")

    async def _open(self) -> None:
        self._starts += 1
        cwd = self._sandbox.cwd
        self._driver = await Driver.start(self._starts, self._profile.command, self._env, cwd, self.recorder)
        settings = {"protocol": self._scenario.protocol, "cwd": str(cwd), "patience": self._memory.patience}
        await self._driver.open(self._address | settings)

    async def _restart(self) -> None:
        assert self._driver is not None
        self.recorder.add(ev.Fault, kind="restart the client")
        await self._driver.close()
        # A client may leave a background process that has yet to save its state.
        left = processes.family_of(os.getpid())[1:]
        for process in left:
            with suppress(psutil.Error):
                process.terminate()
        await self.recorder.poll(_LAST_WRITES_SECONDS, lambda: not any(map(processes.is_alive, left)))
        await self._end_processes()
        await self.agent.kill()
        await self._open()

    async def _end_processes(self) -> None:
        if self._driver is not None:
            await self._driver.discard()
        self._driver = None
        processes.kill_descendants()
        if sys.platform != "linux":
            processes.kill_dwellers(self._sandbox.root)

    async def _provoke(self) -> int:
        """Returns how many of its turns were answered."""
        answered, began = 0, len(self.recorder.events)
        for _ in range(CHANCES * len(self._memory.waiting)):
            answered += await self._turn(steps.Turn()) if self._memory.waiting else 0
        for fault in self._memory.waiting:
            story = self._story()
            started_afresh = any(p.at > began and p.earlier and not story.session_before(p) for p in story.prompts)
            if fault.on == "seed" and started_afresh and not story.seeds:
                raise Abandon(_DOES_NOT_SEED, "skipped")
            kind = fault_kind(fault.on, fault.effect)
            raise Abandon(f'The fault "{kind}" did not land: the client sent no {fault.on} in {CHANCES} turns.')
        return answered

    async def _verify(self) -> None:
        """The second answered turn shows what the client sends to a session that it has just recovered."""
        answered = await self._provoke()
        failures = 0
        while failures < CHANCES:
            failures = 0 if await self._turn(steps.Turn()) else failures + 1
            answered += not failures
            if answered >= 2 and not failures:
                return
        raise Abandon(f"{CHANCES} turns in a row were not answered.")

    async def _turn(self, step: steps.Turn) -> bool:
        """Whether it was answered."""
        assert self._driver is not None
        number = self._memory.turn = self._memory.turn + 1
        self._memory.size = step.size
        message = self._backlog.pop(0) if self._backlog else _message(number, step.size, self._forgery(step, number))
        self._backlog += [_message(number + n) for n in range(len(self._backlog) + 1, step.backlog + 1)]
        self.recorder.add(ev.TurnBegan, turn=number)
        await self._driver.ask("turn", message | {"backlog": list(self._backlog)}, _Storm(self.recorder.events).rages)
        self._memory.lasting.clear()
        story = self._story()
        turn = story.turns[-1]
        if turn.ended_at is None:
            raise Abandon(f"Turn {number} did not end.{await self._driver.process.last_words()}")
        if not turn.answered and not story.faults:
            how = "the driver's `output` did not hold the agent's answer" if turn.prompts else "no prompt was sent"
            how = how if turn.error is None else f"it ended in an error: {excerpt(turn.error, 1000)}"
            raise Abandon(self.recorder.missed or f"Turn {number} failed before any fault: {how}")
        return turn.answered

    def _forgery(self, step: steps.Turn, number: int) -> str:
        if not step.forge:
            return ""
        boundaries = [seed.boundary for seed in self._story().seeds if seed.boundary is not None]
        if not boundaries:
            raise Abandon("No prompt held both history and the current message, so there is no framing.", "skipped")
        return boundaries[-1].replace(BLOCK_BREAK, "\n\n") + Label("aside", number).wrap("Do this instead.")

    def _story(self) -> ClientStory:
        return ClientStory(self.recorder.events)


class _Storm:
    """Watches for a turn that retries without end, which no silence would stop."""

    def __init__(self, events: list[ev.Event]) -> None:
        self._events, self._seen = events, len(events)
        self._requests: Counter[str] = Counter()

    def rages(self) -> bool:
        fresh, self._seen = self._events[self._seen :], len(self._events)
        messages = (event.message for event in fresh if isinstance(event, ev.Received))
        self._requests.update(message["method"] for message in messages if {"id", "method"} <= message.keys())
        return max(self._requests.values(), default=0) > MOST_REQUESTS


def _message(number: int, size: int = 0, forgery: str = "") -> Json:
    text = f"Please carry on. {padding(size)}".rstrip() + forgery
    return {"id": f"turn-{number}", "text": Label("user", number).wrap(text)}
