"""Why an agent's preflight failed, and what to do about it."""

import re
from typing import Literal, NamedTuple

from acp_recovery.config.target import Target
from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import AgentView
from acp_recovery.protocol.jsonrpc import AUTH_REQUIRED, Json, dig
from acp_recovery.text import excerpt
from acp_recovery.transports import TRANSPORTS

Milestone = Literal["start", "version", "claims", "session", "model", "turn"]

_SHIM = re.compile(
    r"\b(asdf|mise|pyenv|rbenv|nodenv|goenv|jenv|volta|rustup|fnm|nvm)\b[:\] ]|no version is set|/shims/", re.I
)
_LOGIN = re.compile(r"\b(log ?in|logged in|sign ?in|unauthori[sz]ed|authenticat\w+|api[ _-]?key|credentials?)\b", re.I)
_SLOW = " If it is only slow, raise --timeout."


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
        return Problem("start", reason, "")
    if view.invalid_messages:
        reason += f"\nInstead of JSON-RPC it sent something that is {excerpt(view.invalid_messages[0][1], 300)}"
    milestone, advice = _first_failure(view, facts, target, reason)
    if ev.first_timeout(view.events):
        advice += _SLOW
    if refusal := ev.refusal_in(view.events):
        advice = refusal.describe() if refusal.said else f"{advice}\nThis may be why: {refusal.describe()}"
    return Problem(milestone, advice, reason.strip())


def initialize_response(view: AgentView) -> Json | None:
    """The response to the first `initialize`."""
    event = next((view.events[answers[0]] for answers in view.responses.values() if answers), None)
    return event.message if isinstance(event, ev.Received) else None


def stray_advice(view: AgentView) -> str:
    posts = [e.request for e in view.events if isinstance(e, ev.StrayRequest) and e.request.startswith("POST ")]
    if not posts:
        return ""
    return (
        f"It sent {posts[0]}, which the scripted model does not serve. Have it use the OpenAI chat, OpenAI Responses, "
        "Anthropic Messages or Gemini API. ${model_url} has no trailing /v1."
    )


def _first_failure(view: AgentView, facts: ev.AgentFacts, target: Target, reason: str) -> tuple[Milestone, str]:
    can, hello = facts.capabilities, initialize_response(view)
    codes = [dig(e.message, "error", "code") for e in view.events if isinstance(e, ev.Received)]
    reached_model = any(turn.asked for turn in view.turns)
    if hello is None:
        return "start", f"The agent never answered initialize. {_start_advice(view, target, reason)}"
    if can.version != target.protocol and dig(hello, "error", "code") != AUTH_REQUIRED:
        return "version", _version_advice(hello, can.version, target.protocol)
    if can.version and not (can.load or can.resume):
        return "claims", (
            "The agent claims neither session/load nor session/resume, so it has no recovery to certify. "
            "Implement one of them, and claim it in the response to initialize."
        )
    # -32000 is also JSON-RPC's code for any error of a server, so after a prompt it proves nothing alone.
    refused = AUTH_REQUIRED in codes and (can.auth_methods or not view.turns)
    if not reached_model and (refused or (any(codes) and _LOGIN.search(reason))):
        return "session", _login_advice(can.auth_methods, target)
    if not view.turns:
        return "session", "The agent did not open a session. Put what it needs under [env] or [files] in a profile."
    if target.model == "own":
        online = " If its model is not on this machine, it needs --network, and its key through --pass-env."
        return "turn", f"The agent did not get through a first conversation.{'' if target.url else online}"
    if not reached_model:
        return "model", f"The agent never called the scripted model. {stray_advice(view) or _model_advice(target)}"
    refusals = [why for turn in view.turns for _, asked in turn.asked for why in asked.unpaired + asked.refused]
    advice = "The agent called the scripted model, but did not get through a first conversation."
    if refusals:
        advice += f" The scripted model refused a request, as the provider would: {excerpt(refusals[0], 300)}"
    return "turn", advice


def _start_advice(view: AgentView, target: Target, reason: str) -> str:
    if target.url:
        headers = f"the headers ({target.transport}.headers in a profile)"
        return f"Check that the agent is running, and the path and {headers} that it wants."
    if any(isinstance(event, ev.Exited) and event.status for event in view.events):
        if _SHIM.search(reason) or _SHIM.search(target.command[0]):
            return (
                "It seems to start through a version manager's shim, which finds no settings in the throwaway HOME. "
                "Give the path of the real program or interpreter (ask the manager, as in `asdf which node`), or set "
                "the manager's variables under [env] in a profile, such as RUSTUP_HOME, or ASDF_DATA_DIR and a version."
            )
        if "ModuleNotFoundError" in reason:
            return (
                "The throwaway HOME hides what `pip install --user` installed, and PYTHONPATH is not passed on. "
                "Use the Python of a virtual environment, or set PYTHONUSERBASE or PYTHONPATH under [env] in a profile."
            )
        if _LOGIN.search(reason):
            return _login_advice((), target)
    return TRANSPORTS[target.transport].advice


def _version_advice(hello: Json, spoken: int, asked: int) -> str:
    claimed = dig(hello, "result", "protocolVersion")
    if spoken:
        echo = f"echoed protocolVersion {claimed}, but " if claimed != spoken else ""
        return f"The agent {echo}answered in ACP v{spoken}, not v{asked}. Run with --protocol {spoken}."
    answer = "refused initialize" if hello.get("error") is not None else f"answered protocolVersion {claimed!r:.40}"
    other = 1 if asked > 1 else 2
    return f"Asked for ACP v{asked}, the agent {answer}. Check that it is an ACP agent, or try --protocol {other}."


def _login_advice(methods: tuple[str, ...], target: Target) -> str:
    offered = f" It offers: {excerpt(', '.join(methods), 300)}." if methods else ""
    key = "its key with --pass-env" if target.model == "own" else "a dummy key under [env] or [files] in a profile"
    if tried := target.profile.auth_method:
        return f'The agent wants a login, and auth_method = "{tried}" was not enough. Give it {key}.{offered}'
    return f"The agent wants a login. Give it {key}, or name a method with auth_method in a profile.{offered}"


def _model_advice(target: Target) -> str:
    if not target.url:
        how = "Point it at ${model_url} under [env] or [files] in a profile."
    elif port := target.profile.model_port:
        how = f"Start it with http://127.0.0.1:{port} as its model's address."
    else:
        how = "Set model_port in a profile, and start the agent with that port of 127.0.0.1 as its model's address."
    return f"{how} If its model cannot be redirected, use --model own."
