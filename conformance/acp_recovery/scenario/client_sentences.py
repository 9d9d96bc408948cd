"""The steps of a client's scenario in plain sentences, made from their fields alone."""

from collections.abc import Iterator

from acp_recovery.faults import Effect, RequestKind
from acp_recovery.scenario import client_steps as steps
from acp_recovery.text import counted

_REQUESTS: dict[RequestKind, str] = {
    "restore": "load or resume",
    "seed": "prompt that seeds a session with the earlier conversation",
    "prompt": "prompt",
    "setting": "request to set a mode or a model",
}
_EFFECTS: dict[Effect, str] = {
    "error": "answers with error {code}",
    "miss": "loses every session, and says so with error {code}",
    "fail-half-way": "sends half of any replay, and then error {code}",
    "hang": "never answers",
    "slow": "takes longer over the replay than the client is told to wait, but is never silent for long",
    "null": "answers with null for a result",
    "late": "sends the replay after its response",
    "burst": "sends {what} in thousands of updates at once",
    "huge-line": "sends {what} with a line of many megabytes",
    "die-unread": "dies before it has stored the message",
    "die-mid-call": "dies while a tool call is open",
    "die": "dies in the middle of {what}",
}
_PROVOKE = "Play turns until every waiting fault has landed"


def describe_agent(scenario: steps.ClientScenario) -> str:
    """The agent that the suite plays."""
    offers = " and ".join(f"session/{name}" for name in sorted(scenario.offers)) or "neither load nor resume"
    sentences = [
        f"The suite plays an agent that speaks ACP v{scenario.protocol} over {scenario.transport}, and offers "
        f"{offers if scenario.protocol == 1 else 'session/resume'}.",
        "Its updates have no message ids." * (not scenario.message_ids),
        "It refuses to restore a session that is open." * (not scenario.reloads),
        "Where it dies, the client sees its WebSocket reset." * (scenario.transport == "ws"),
        "Faults that still wait after the last step get more turns." * bool(scenario.faults),
    ]
    return " ".join(filter(None, sentences))


def describe_client_steps(scenario: steps.ClientScenario) -> Iterator[str]:
    for step in scenario.step:
        if isinstance(step, steps.ClientTurn):
            yield " ".join(_turn(step))
        elif isinstance(step, steps.Fault):
            yield _fault(step)
        else:
            yield {
                steps.Choose: "The user chooses another mode and another model, as far as the client can.",
                steps.Restart: "Close the client, end the agent, and open the client again.",
                steps.Kill: "The idle agent dies, if the client keeps one running.",
                steps.Forget: "The agent loses every session.",
                steps.Provoke: f"{_PROVOKE}.",
                steps.Verify: f"{_PROVOKE}, and on until two are answered.",
                steps.RequireSeed: "Skip the rest unless the client has seeded a session.",
            }[type(step)]


def _turn(turn: steps.ClientTurn) -> Iterator[str]:
    yield "The user sends a message." if turn.repeat == 1 else f"The user sends {turn.repeat} messages, one to a turn."
    if turn.size:
        yield f"Each message and each answer is padded by {turn.size:,} characters."
    if turn.backlog:
        yield f"Behind it waits a backlog of {counted(turn.backlog, 'message')}, which the next turns send."
    if turn.forge:
        yield "Its text repeats the framing of the client's last seed."
    if turn.tool:
        yield "The agent runs a tool before it answers."


def _fault(fault: steps.Fault) -> str:
    what = {"restore": "the replay", "setting": "the request"}.get(fault.on, "its answer")
    again = " It does so for each such request until that turn ends." * fault.lasting
    effect = _EFFECTS[fault.effect].format(code=fault.code, what=what)
    return f"Set a fault: at the next {_REQUESTS[fault.on]}, the agent {effect}.{again}"
