"""The first contact: one short conversation that shows what the agent can do, or why no scenario could run."""

from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from acp_recovery import stores as store
from acp_recovery.agents.diagnosis import diagnose, greeting
from acp_recovery.config.target import Target
from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import Story
from acp_recovery.history.episodes import Recovery
from acp_recovery.history.expected import markers_in
from acp_recovery.history.file import parse_history
from acp_recovery.history.notices import signals
from acp_recovery.protocol.jsonrpc import dig
from acp_recovery.protocol.requests import read_capabilities
from acp_recovery.run.worker import Lab, LabFailed
from acp_recovery.scenario import steps
from acp_recovery.scenario.markers import Label
from acp_recovery.subject import SUITE_FAILED, job_for

FIRST_CONTACT = steps.Scenario(
    id="first-contact", level="restart", step=(steps.Converse(), steps.Stop(), steps.Recover(), steps.Turn())
)

# Not the first prompt, which may live on as the session's title.
_LAST_TURN = (Label("user", 4), Label("answer", 4))
_TURNS_IN_A_STORE = 3
_DOCTOR = "`acp-recovery doctor` shows what the suite can reach."
_NO_STORE = (
    "No file under the agent's HOME or working directory holds the conversation as JSON Lines, JSON or SQLite, "
    "so there is no record to damage. The store may be compressed, encrypted or elsewhere."
)
_NOT_THE_STORE = (
    "The conversation came back after the files that hold it were removed, so those are logs and not the store. "
    "The store may be compressed, encrypted or outside the agent's HOME and working directory."
)
_UNPROVEN = "The store could not be put to the test, because an undamaged session did not come back."


@dataclass(frozen=True)
class Contact:
    """With a `problem`, no scenario can run. It says what to do."""

    facts: ev.Facts
    problem: str
    history: ev.History
    agent_starts: int
    isolation: str


def make_contact(lab: Lab, target: Target, shared: Path, *, timeout: float, test_store: bool = True) -> Contact:
    def contact_with(assumed: ev.Facts) -> Contact:
        job = job_for(FIRST_CONTACT, target, assumed)
        job = replace(job, first_contact=True, then_wipe=test_store and not target.url, timeout=timeout)
        try:
            outcome = lab.run(job)
        except LabFailed as failure:
            ending = ev.Abandoned(status="inconclusive", reason=f"{SUITE_FAILED}\n{failure}")
            return Contact(assumed, ending.reason, ev.History(job.header, [ending]), 0, "")
        history = parse_history(outcome.history)
        story = Story.of(history)
        facts = replace(_facts(story), stores_in_cache=assumed.stores_in_cache)
        return Contact(facts, _problem(story, facts, target), history, outcome.result.agent_starts, outcome.isolation)

    first = contact_with(ev.Facts())
    if first.problem or not _keeps_sessions(shared / "cache"):
        return first
    # It keeps sessions in its cache, so scenarios must not share that folder.
    second = contact_with(ev.Facts(stores_in_cache=True))
    return Contact(
        second.facts, second.problem, second.history, first.agent_starts + second.agent_starts, first.isolation
    )


def _keeps_sessions(cache: Path) -> bool:
    return any(not file.labels.isdisjoint(_LAST_TURN) for file in store.survey(cache))


def _facts(story: Story) -> ev.Facts:
    asked = [event for event in story.events if isinstance(event, ev.ModelAsked) and event.reply is not None]
    faults = [event.kind for event in story.events if isinstance(event, ev.Fault)]
    usual: set[str] = set()
    for recovery in story.recoveries[:1]:
        usual = signals(
            recovery.between(recovery.at, recovery.turns[0].until if recovery.turns else recovery.until),
            recovery.result,
        )
    store_problem, store_in_sandbox = _store_test(story)
    return ev.Facts(
        capabilities=read_capabilities(dig(greeting(story), "result")),
        dialect=asked[-1].dialect if asked else "",
        offers_tools=any(request.tools for request in asked),
        tool_works=any(story.runs.values()),
        asks_permission=any(turn.asked_permission for turn in story.turns),
        ends_with_input="terminate" not in faults,
        store_problem=store_problem,
        store_in_sandbox=store_in_sandbox,
        usual_signals=frozenset(usual),
    )


def _store_test(story: Story) -> tuple[str, bool]:
    """Why the store cannot be damaged, if so, and whether the whole conversation went with the files that held it."""
    wipes = [(at, e) for at, e in enumerate(story.events) if isinstance(e, ev.Fault) and e.kind == "wipe"]
    if not wipes:
        return _UNPROVEN, False
    at, wipe = wipes[0]
    # An index has a session's title and its latest words, and no session loads without it. Still it is not the store.
    if len({label.turn for change in wipe.changes for label in change.held if label.turn}) < _TURNS_IN_A_STORE:
        return _NO_STORE, False
    before = {place for recovery in story.recoveries if recovery.at < at for place in remembered_in(recovery)}
    after = {place for recovery in story.recoveries if recovery.at > at for place in remembered_in(recovery)}
    if not before:
        return _UNPROVEN, False
    return "" if before - after else _NOT_THE_STORE, not after


def remembered_in(recovery: Recovery) -> set[str]:
    """Where the first conversation came back: in the replay, in the model's context, both or neither."""
    requests = [request for turn in recovery.turns for _, request in turn.main_requests]
    places = {
        "replay": any(label in recovery.shown.markers for label in _LAST_TURN),
        "context": any(label.begin in markers_in(request) for label in _LAST_TURN for request in requests),
    }
    return {place for place, remembered in places.items() if remembered}


def _problem(story: Story, facts: ev.Facts, target: Target) -> str:
    if (problem := diagnose(story, facts, target)) is None:
        return ""
    hint = f" {_DOCTOR}" if problem.step in ("model", "turn") else ""
    return f"{problem.advice}{hint}\n{problem.evidence}".strip()
