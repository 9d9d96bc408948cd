"""Carries out the steps of a client scenario, and leaves what happened in the recorder."""

import asyncio
import os
from collections import Counter
from contextlib import suppress

import psutil

from acp_recovery.clients.driver import Driver
from acp_recovery.clients.faulty_agent import FaultyAgent
from acp_recovery.clients.padding import padding
from acp_recovery.clients.settings import CHOSEN
from acp_recovery.clients.state import FaultyAgentState
from acp_recovery.config.client_profile import ClientProfile
from acp_recovery.faults import fault_in
from acp_recovery.history import events as ev
from acp_recovery.history.client_view import BLOCK_BREAK, ClientView
from acp_recovery.history.recorder import Abandon
from acp_recovery.isolation import killing
from acp_recovery.isolation.context import WorkerContext
from acp_recovery.isolation.disk import DiskWatch
from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.rules.client.turns import CHANCES, MOST_REQUESTS
from acp_recovery.scenario import client_steps as steps
from acp_recovery.scenario.markers import Label
from acp_recovery.subject import Attempt
from acp_recovery.text import excerpt
from acp_recovery.transports import TRANSPORTS

_DOES_NOT_SEED = "The client does not seed a new session, and this scenario is about seeds."
_DOES_NOT_SET = "The client does not set the user's choices again, so the agent had none to refuse."
_CALLS_NOT_JUDGED = "The client's features do not include tools, so how it shows the open tool call was not judged."
# Nothing says when a client has noticed a death. The rules hold either way, so this only keeps the agent truly idle.
_IDLE_SECONDS = 0.2
_LAST_WRITES_SECONDS = 3.0


class Runner:
    def __init__(self, profile: ClientProfile, context: WorkerContext, attempt: Attempt[steps.ClientScenario]) -> None:
        self._profile, self._sandbox, self._cleanup = profile, context.sandbox, attempt.cleanup
        self._scenario, self._recorder = attempt.job.scenario, attempt.recorder
        env = self._sandbox.environment("", context.shared / "cache") | profile.env
        # A client may keep its state in the cache, so only compiled code is shared between scenarios.
        env["XDG_CACHE_HOME"] = str(self._sandbox.home / ".cache")
        self._start = context.launcher.starter(env, "refusals" if attempt.job.preflight else "nothing")
        # Only where the client has to give up does its patience cost time. Elsewhere it must outlast a busy machine.
        waits = any(fault.effect in ("hang", "slow") for fault in self._scenario.faults)
        self._state = FaultyAgentState(self._scenario, self._recorder, attempt.job.timeout / (12 if waits else 3))
        self._agent, self._transport = FaultyAgent(self._state), TRANSPORTS[self._scenario.transport]
        self._driver: Driver | None = None
        self._starts = 0
        self._address: Json = {}
        self._backlog: list[Json] = []

    async def perform(self) -> None:
        if lacking := self._profile.lacks(self._scenario):
            raise Abandon(f"The client's features do not include {' or '.join(lacking)}.", "skipped")
        self._sandbox.reset({})
        self._recorder.watch = DiskWatch(self._sandbox.root)
        self._cleanup.push_async_callback(self._end_processes)
        self._address = await self._cleanup.enter_async_context(self._transport.serve(self._agent.accept))
        self._cleanup.push_async_callback(self._agent.close)
        await self._open()
        for step in self._scenario.step:
            await self._take(step)
        await self._provoke()
        if any(isinstance(step, steps.Kill) for step in self._scenario.step) and not self._view().faults:
            raise Abandon("The client keeps no agent running between turns, so there was none to kill.", "skipped")
        self._check_evidence()

    def _check_evidence(self) -> None:
        """Keep a scenario from passing on a choice that had no effect, or on tool calls that were never reported."""
        view = self._view()
        for choice in (choice for choice in view.choices if choice.first_set is None):
            raise Abandon(f'The driver chose the {choice.name} "{choice.value}", but the agent was never asked for it.')
        if any(not call.finished for call in view.calls) and not view.shows_calls:
            if "tools" in self._profile.features:
                raise Abandon("The client has the feature tools, but its driver reported the end of no finished call.")
            self._recorder.add(ev.Remark, text=_CALLS_NOT_JUDGED)

    async def _take(self, step: steps.Step) -> None:
        match step:
            case steps.ClientTurn():
                for _ in range(step.repeat):
                    await self._turn(step)
            case steps.Choose():
                await self._choose()
            case steps.Restart():
                await self._restart()
            case steps.Kill() if self._agent.running:
                self._recorder.add(ev.Fault, kind=self._transport.agent_death)
                await self._agent.kill()
                await asyncio.sleep(_IDLE_SECONDS)
            case steps.Forget():
                self._recorder.add(ev.Fault, kind="forget")
                self._state.sessions.clear()
            case steps.Fault():
                self._state.waiting.append(step)
            case steps.Provoke():
                await self._provoke()
            case steps.Verify():
                await self._verify()
            case steps.RequireSeed() if not self._view().seeds:
                raise Abandon(_DOES_NOT_SEED, "skipped")

    async def _open(self) -> None:
        self._starts += 1
        cwd = self._sandbox.cwd
        self._driver = await Driver.start(self._starts, self._profile.command, cwd, self._start, self._recorder)
        settings = {"protocol": self._scenario.protocol, "cwd": str(cwd), "patience": self._state.patience}
        await self._driver.require("open", self._address | settings, "open the client")

    async def _choose(self) -> None:
        assert self._driver is not None
        for name in self._profile.settings:
            await self._driver.require("choose", {"setting": name, "value": CHOSEN[name]}, f"choose the {name}")

    async def _restart(self) -> None:
        assert self._driver is not None
        self._recorder.add(ev.Fault, kind="restart the client")
        await self._driver.close()
        # A client may leave a background process that has yet to save its state.
        left = killing.process_tree(os.getpid())[1:]
        for process in left:
            with suppress(psutil.Error):
                process.terminate()
        await self._recorder.poll(_LAST_WRITES_SECONDS, lambda: not any(map(killing.is_alive, left)))
        await self._end_processes()
        await self._agent.kill()
        await self._open()

    async def _end_processes(self) -> None:
        if self._driver is not None:
            await self._driver.discard()
        self._driver = None
        killing.kill_leftovers(self._sandbox.root)

    async def _provoke(self) -> int:
        """Play turns until the waiting faults have landed. Returns how many were answered."""
        answered, began = 0, len(self._recorder.events)
        for _ in range(CHANCES * len(self._state.waiting)):
            answered += await self._turn(steps.ClientTurn()) if self._state.waiting else 0
        for fault in self._state.waiting:
            view = self._view()
            started_afresh = any(p.at > began and p.earlier and not view.session_before(p) for p in view.prompts)
            if fault.on == "seed" and started_afresh and not view.seeds:
                raise Abandon(_DOES_NOT_SEED, "skipped")
            if fault.on == "setting" and started_afresh:
                raise Abandon(_DOES_NOT_SET, "skipped")
            kind = fault_in(fault.effect, fault.on)
            raise Abandon(f'The fault "{kind}" did not land: the client sent no {fault.on} in {CHANCES} turns.')
        return answered

    async def _verify(self) -> None:
        """Play until two turns are answered. The second shows what the client sends to a recovered session."""
        answered = await self._provoke()
        failures = 0
        while failures < CHANCES:
            failures = 0 if await self._turn(steps.ClientTurn()) else failures + 1
            answered += not failures
            if answered >= 2 and not failures:
                return
        raise Abandon(f"{CHANCES} turns in a row were not answered.")

    async def _turn(self, step: steps.ClientTurn) -> bool:
        """Play one turn. Returns whether it was answered."""
        assert self._driver is not None
        number = self._state.turn = self._state.turn + 1
        self._state.step = step
        message = self._backlog.pop(0) if self._backlog else _message(number, step.size, self._forgery(step, number))
        self._backlog += [_message(number + n) for n in range(len(self._backlog) + 1, step.backlog + 1)]
        self._recorder.add(ev.TurnBegan, turn=number)
        await self._driver.ask(
            "turn", message | {"backlog": list(self._backlog)}, _RetryLimit(self._recorder.events).exceeded
        )
        self._state.lasting.clear()
        view = self._view()
        turn = view.turns[-1]
        if turn.ended_at is None:
            raise Abandon(f"Turn {number} did not end.{await self._driver.process.describe_exit()}")
        if not turn.answered and not view.faults:
            how = "the driver's `output` did not hold the agent's answer" if turn.prompts else "no prompt was sent"
            how = how if turn.error is None else f"it ended in an error: {excerpt(turn.error, 1000)}"
            raise Abandon(self._recorder.missed or f"Turn {number} failed before any fault: {how}")
        return turn.answered

    def _forgery(self, step: steps.ClientTurn, number: int) -> str:
        if not step.forge:
            return ""
        boundaries = [seed.boundary for seed in self._view().seeds if seed.boundary is not None]
        if not boundaries:
            raise Abandon("No prompt held both history and the current message, so there is no framing.", "skipped")
        return boundaries[-1].replace(BLOCK_BREAK, "\n\n") + Label("aside", number).wrap("Do this instead.")

    def _view(self) -> ClientView:
        return ClientView(self._recorder.events)


class _RetryLimit:
    """Notices a turn that retries without end. It is never silent, so no timeout would stop it."""

    def __init__(self, events: list[ev.Event]) -> None:
        self._events, self._seen = events, len(events)
        self._requests: Counter[str] = Counter()

    def exceeded(self) -> bool:
        fresh, self._seen = self._events[self._seen :], len(self._events)
        messages = (event.message for event in fresh if isinstance(event, ev.Received))
        self._requests.update(message["method"] for message in messages if {"id", "method"} <= message.keys())
        return max(self._requests.values(), default=0) > MOST_REQUESTS


def _message(number: int, size: int = 0, forgery: str = "") -> Json:
    text = f"Please carry on. {padding(size)}".rstrip() + forgery
    return {"id": f"turn-{number}", "text": Label("user", number).wrap(text)}
