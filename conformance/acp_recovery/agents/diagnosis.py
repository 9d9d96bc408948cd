"""How far an agent's preflight got, and what to do about it. Each sentence needs its evidence in the history."""

from typing import Literal, NamedTuple

from acp_recovery.agents import complaints
from acp_recovery.config.target import Target
from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.session_requests import PlayedTurn
from acp_recovery.protocol import jsonrpc
from acp_recovery.protocol.jsonrpc import Json, dig
from acp_recovery.text import counted, excerpt, quoted
from acp_recovery.transports import TRANSPORTS

# "suite" is its own part, ahead of all that the agent must do.
Milestone = Literal["suite", "start", "version", "claims", "session", "model", "turn", "restart"]

SLOW = "If it is only slow, raise --timeout."
_NOT_UNDERSTOOD = (jsonrpc.INVALID_REQUEST, jsonrpc.METHOD_NOT_FOUND, jsonrpc.INVALID_PARAMS)


class Problem(NamedTuple):
    """The first milestone that the agent did not reach, what to do about it, and what the suite saw."""

    milestone: Milestone
    advice: str
    evidence: str


def diagnose(view: AgentView, facts: ev.AgentFacts, target: Target) -> Problem | None:
    if any(turn.finished for turn in view.turns) and view.recoveries:
        return None
    reason, culprit = next(((e.reason, e.culprit) for e in view.events if isinstance(e, ev.Abandoned)), ("", None))
    if reason.startswith(ev.SUITE_FAILED) or culprit == "machine":
        return Problem("suite", reason, "")
    events = view.events
    if view.turns and not any(turn.finished for turn in view.turns) and view.turns[0].end.normal:
        # The first turn is what failed, and all that came of it later is beside the point.
        events, reason = events[: view.turns[0].ended_at], ""
    failure = _Failure(view, facts, target, reason, complaints.said_in(events), complaints.last_exit(events))
    milestone, *sentences = failure.explained()
    advice = " ".join(filter(None, [*sentences, SLOW if ev.first_timeout(events) else ""]))
    evidence = [failure.reason, *failure.said.beyond(failure.reason)]
    if view.invalid_messages:
        evidence.append(f"It sent something that is no ACP message: {excerpt(view.invalid_messages[0][1], 300)}")
    return Problem(milestone, with_refused_write(advice, view), "\n".join(filter(None, evidence)))


def with_refused_write(advice: str, view: AgentView) -> str:
    """The advice, or a refused write in its place if the agent named that as it failed."""
    if (refusal := ev.refusal_in(view.events)) is None:
        return advice
    return refusal.describe() if refusal.said else f"{advice}\nThis may or may not matter: {refusal.describe()}"


def initialize_response(view: AgentView) -> Json | None:
    """The response to the first `initialize`."""
    event = next((view.events[answers[0]] for answers in view.responses.values() if answers), None)
    return event.message if isinstance(event, ev.Received) else None


def stray_advice(view: AgentView) -> str:
    posts = [e.request for e in view.events if isinstance(e, ev.StrayRequest) and e.request.startswith("POST ")]
    if not posts:
        return ""
    return (
        f"It sent {posts[0]}, which the scripted model does not serve. If that is how it asks its model, have it use "
        "the OpenAI chat, OpenAI Responses, Anthropic Messages or Gemini API. ${model_url} has no trailing /v1."
    )


class _Failure(NamedTuple):
    """A preflight that failed for `reason`. `status` is that of a process which ended by itself."""

    view: AgentView
    facts: ev.AgentFacts
    target: Target
    reason: str
    said: complaints.Said
    status: int | None

    def explained(self) -> tuple[Milestone, *tuple[str, ...]]:
        """The milestone, and the sentences about it. Some of those may be empty."""
        view, can, hello = self.view, self.facts.capabilities, initialize_response(self.view)
        if hello is None:
            return "start", *self._no_start()
        if can.version != self.target.protocol:
            return "version", *self._wrong_version(hello)
        if not (can.load or can.resume):
            claim = "The agent claims neither session/load nor session/resume, so it has no recovery to certify."
            return "claims", claim, "Implement one of them, and claim it in the response to initialize."
        if not view.turns:
            ending = self._ending("did not open a session", "it opened a session")
            return "session", ending, self._advice()
        if self.target.model == "scripted" and not any(turn.asked for turn in view.turns):
            return "model", *self._no_request()
        if (
            view.turns[-1].finished
            and not view.recoveries
            and any(isinstance(event, ev.Fault) for event in view.events)
        ):
            what = "The agent held a conversation and was closed, but the suite could not reach it a second time."
            return "restart", what, self._advice()
        return "turn", *self._failed_turn()

    def _ending(self, otherwise: str, before: str) -> str:
        how = otherwise if self.status is None else f"{complaints.describe_exit(self.status)} before {before}"
        return f"The agent {how}."

    def _advice(self) -> str:
        """What follows from the agent's own words."""
        methods, tried = self.facts.capabilities.auth_methods, self.target.profile.auth_method
        offered = f" It offers: {excerpt(', '.join(methods), 300)}." if methods else ""
        if tried and self.reason.startswith(("authenticate failed", "auth/login failed")):
            return f'It refused the login with auth_method = "{tried}".{offered} {self._on_complaint()}'.strip()
        # -32000 is also JSON-RPC's code for any error of a server, so it proves nothing alone.
        has_code = dig(self.said.error, "code") == jsonrpc.AUTH_REQUIRED
        if has_code and complaints.complaint_in(self.said.error_text) == "login":
            key = f"Give it {complaints.key_for(self.target)}"
            if tried:
                return f'The agent wants a login, and auth_method = "{tried}" was not enough. {key}.{offered}'
            return f"The agent wants a login. {key}{', or name a method with auth_method' * bool(methods)}.{offered}"
        if methods and not tried and (has_code or self.said.complaint == "login"):
            return f"{self._on_complaint()} If it needs a login, name a method with auth_method.{offered}".strip()
        return self._on_complaint()

    def _on_complaint(self) -> str:
        return complaints.advice_on(self.said.complaint, self.target)

    def _no_start(self) -> list[str]:
        events, target, transport = self.view.events, self.target, TRANSPORTS[self.target.transport]
        unreached = bool(transport.unreached) and transport.unreached in self.reason
        if target.url and unreached:
            headers = f"the headers ({target.transport}.headers in a profile)"
            running = f"Check that the agent is running, and the path and {headers} that it wants."
            return ["The suite could not open an ACP connection.", running]
        if not target.url and not any(isinstance(event, ev.Started) for event in events):
            return ["The agent was not started."]
        what = self._ending("never answered initialize", "it answered initialize")
        stdout = "\n".join(event.excerpt for event in events if isinstance(event, ev.Garbage))
        stderr = "".join(event.text for event in events if isinstance(event, ev.Stderr))
        has_flag = any(word.endswith("acp") for word in target.command[1:])
        check = [transport.advice, "" if target.listens or has_flag else "Many agents need a flag such as --acp."]
        # Usage comes first, since it may name a key or a variable that is not lacking.
        if complaints.shows_usage(f"{stdout}\n{stderr}"):
            return [what, "It printed what looks like its usage, or an error about its arguments.", *check]
        if complaint := self.said.complaint or complaints.complaint_in(stdout[-2000:]):
            return [what, complaints.advice_on(complaint, target)]
        if self.status and "/shims/" in target.command[0]:
            return [what, "Its command is in a folder of shims. A shim finds no settings in the throwaway HOME."]
        shows_acp = any(isinstance(event, ev.Received) for event in events) or (target.listens and not unreached)
        # A program that is in another mode waits for a person, or finds nothing to do.
        waits = self.status is None and not complaints.tells_of_failure(self.said.stderr)
        waits = waits and (unreached or ev.first_timeout(events) is not None or bool(stdout))
        idle = self.status == 0 and (stdout or not stderr)
        return [what, *check] if (waits or idle) and not shows_acp else [what]

    def _wrong_version(self, hello: Json) -> list[str]:
        spoken, asked = self.facts.capabilities.version, self.target.protocol
        claimed = dig(hello, "result", "protocolVersion")
        if claimed == asked and dig(hello, "result", "capabilities") is not None:
            return [f"The agent answered protocolVersion {claimed} with no `info`, which ACP v{asked} requires."]
        if spoken:
            echo = f"echoed protocolVersion {claimed}, but " if claimed != spoken else ""
            return [f"The agent {echo}answered in ACP v{spoken}, not v{asked}. Run with --protocol {spoken}."]
        other = f"Check that it is an ACP agent, or try --protocol {1 if asked > 1 else 2}."
        if hello.get("error") is None:
            answer = "with no protocolVersion" if claimed is None else f"protocolVersion {claimed!r:.40}"
            return [f"Asked for ACP v{asked}, the agent answered {answer}.", other]
        not_understood = dig(hello, "error", "code") in _NOT_UNDERSTOOD or "version" in self.said.error_text.lower()
        return [f"Asked for ACP v{asked}, the agent refused initialize.", self._advice() or other * not_understood]

    def _no_request(self) -> list[str]:
        what = self._ending("never called the scripted model for its first prompt", "it called the scripted model")
        what += " It ended its turn normally all the same." * self.view.turns[0].end.normal
        if shown := self.view.turns[0].live.text["agent"].strip():
            what += f" It told the client: {quoted(shown)}."
        if stray := stray_advice(self.view):
            return [what, stray]
        # An agent that dies for a reason of its own has shown nothing about its model's address.
        looks_elsewhere = self.status is None or self.said.complaint in ("refused", "offline", "login")
        return [what, self._advice(), _model_advice(self.target) * looks_elsewhere]

    def _failed_turn(self) -> list[str]:
        turns = self.view.turns
        done = sum(turn.finished for turn in turns)
        progress = f"It finished {counted(done, 'turn')}." if done else ""
        what = self._ending("did not get through a first conversation", "its first conversation was over")
        refusals = [why for turn in turns for _, asked in turn.asked for why in asked.unpaired + asked.refused]
        if refusals:
            refused = f"The scripted model refused a request, as the provider would: {excerpt(refusals[0], 300)}"
            return [what, progress, refused]
        unanswered = _why_no_answer(turns[0]) if not done and turns[0].end.normal else ""
        online = "To reach its own model it needs --network, and any key needs --pass-env."
        needs_network = self.target.model == "own" and not (self.target.url or done)
        return [what, progress, unanswered, self._advice(), online * needs_network]


def _why_no_answer(turn: PlayedTurn) -> str:
    """Why a turn that ended normally does not count as finished."""
    if not turn.scripted:
        return "Its first turn ended with no text for the client."
    if not turn.main_requests:
        return "No request to the model held the first prompt as a user's message and asked for a plain answer."
    if turn.last_reply is None:
        return "Its first turn ended before the model had sent its whole answer."
    return "The model answered the first prompt, and the agent did not show the client that answer."


def _model_advice(target: Target) -> str:
    if not target.url:
        how = "point it at ${model_url} under [env] or [files] in a profile."
    elif port := target.profile.model_port:
        how = f"start it with http://127.0.0.1:{port} as that address."
    else:
        how = "set model_port in a profile, and start the agent with that port of 127.0.0.1 as that address."
    return f"If it has another address for its model, {how} If that cannot be changed, use --model own."
