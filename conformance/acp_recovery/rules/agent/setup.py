"""Rules on what a session has beside its messages: attachments, the system prompt, tools and permissions."""

from collections.abc import Iterator

from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.events import Control, ModelAsked
from acp_recovery.history.expected import Expected
from acp_recovery.protocol.jsonrpc import objects
from acp_recovery.rules.agent.context import difference_outcomes
from acp_recovery.rules.agent.habits import unless_habit
from acp_recovery.rules.rule import HELD, Broken, Outcome, agent_rule
from acp_recovery.scenario.servers import ADDED, is_named
from acp_recovery.text import excerpt, listed


@agent_rule(
    severity="warning",
    harm="The user asks about a picture or a file that the model no longer has.",
    fix="Store every block of a prompt, and restore it with the text.",
)
def attachments_kept(view: AgentView) -> Iterator[Outcome]:
    """The model still gets the images and links of each owed prompt."""
    for expected in view.expectations:
        for request in expected.requests[:1]:
            outcomes = list(difference_outcomes(request, ("image", "link")))
            has_any = any(expected.context.attachments.get(label) for label in expected.owed_to_model)
            yield from outcomes or [HELD] * has_any


@agent_rule(
    severity="warning",
    harm="The agent behaves otherwise, or can do less, than it did before.",
    fix="Set a loaded session up with the code that sets up a new one.",
)
def instructions_kept(view: AgentView) -> Iterator[Outcome]:
    """The model still gets a system prompt, and by the second turn each tool that it was offered before."""
    # What one recovery has lost is still missing at the next, so each is compared with the time before the first.
    originals: dict[str, ModelAsked] = {}
    for expected in view.expectations if view.has_whole_texts else ():
        if (last := expected.last_request) is not None and expected.requests:
            before = originals.setdefault(expected.recovery.session, last.asked)
            yield from _system_prompt_kept(expected, before)
            yield from _tools_kept(expected, before)


def _system_prompt_kept(expected: Expected, before: ModelAsked) -> Iterator[Outcome]:
    def has_one(request: ModelAsked) -> bool:
        return any(part.kind == "system" for part in request.parts)

    request = expected.requests[0]
    if has_one(before) and has_one(request.asked):
        yield HELD
    elif has_one(before):
        message = f"After {expected.recovery.method}, the model no longer gets a system prompt."
        breach = Broken(message, request.at, kind="system", only_a_warning=True)
        yield from unless_habit(expected.view, request.turn.number, breach, lambda c: not any(map(has_one, c.requests)))


def _tools_kept(expected: Expected, before: ModelAsked) -> Iterator[Outcome]:
    # MCP servers may still be connecting in the first turn. `session-continues` reports the loss of the test tool.
    requests = [request for request in expected.requests if request.turn is not expected.recovery.next_turn]
    if not (requests and before.tool_names and requests[-1].asked.offers_test_tool >= before.offers_test_tool):
        return
    request = requests[-1]
    gone = [name for name in before.tool_names if name not in request.asked.tool_names]

    def is_habit(control: Control) -> bool:
        return any(set(gone).isdisjoint(asked.tool_names) for asked in control.requests if asked.reply is not None)

    if gone:
        names = listed([f'"{excerpt(name, 60)}"' for name in gone])
        message = f"In the second turn after {expected.recovery.method}, the model is still not offered {names}."
        breach = Broken(message, request.at, kind="tools", only_a_warning=True)
        yield from unless_habit(expected.view, request.turn.number, breach, is_habit)
    else:
        yield HELD


@agent_rule(
    severity="warning",
    harm="The user adds an MCP server and opens the conversation again, and the agent does not have its tools.",
    fix="Connect the servers that the request names, also when the session is open already.",
)
def servers_connected(view: AgentView) -> Iterator[Outcome]:
    """By the second turn after a recovery, the model is offered the tool of an MCP server that the recovery added."""
    for expected in (each for each in view.expectations if each.recovery.succeeded):
        recovery = expected.recovery
        for name in (str(server.get("name")) for server in objects(recovery.params.get("mcpServers"))):
            if not name.startswith(ADDED):
                continue
            if any(is_named(offered, name) for request in expected.requests for offered in request.asked.tool_names):
                yield HELD
            elif expected.requests and (last := expected.requests[-1]).turn is not recovery.next_turn:
                kind, session = ("live", "an open session") if recovery.contested else ("cold", "a stored session")
                message = f"{recovery.method} of {session} named another MCP server, and its tool is not offered."
                yield Broken(message, last.at, kind=kind)


@agent_rule(
    severity="warning",
    harm="The agent does unasked what the user had to allow before.",
    fix="Restore the session's mode and its permission policy, and do not take an earlier approval for a lasting one.",
)
def permission_kept(view: AgentView) -> Iterator[Outcome]:
    """A tool that needed permission before a recovery does not run without it afterwards."""
    for expected in view.expectations if view.has_whole_texts else ():
        recovery = expected.recovery
        before, after = (
            [turn for turn in turns if view.tool_ran(turn)] for turns in (recovery.earlier, recovery.turns)
        )
        if not (before and after and before[-1].asked_permission):
            continue
        if (turn := after[0]).asked_permission:
            yield HELD
        else:
            message = (
                f"After {recovery.method}, the test tool ran in turn {turn.number} with no request for permission."
            )
            breach = Broken(message, turn.at, only_a_warning=True)
            yield from unless_habit(view, turn.number, breach, lambda control: not control.asked_permission)
