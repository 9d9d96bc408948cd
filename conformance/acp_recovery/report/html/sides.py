"""Each message of a conversation three times: as it was live, as it was replayed, and as the model got it."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.client_view import ClientView
from acp_recovery.history.events import History
from acp_recovery.history.expected import Expected
from acp_recovery.history.session_requests import Recovery
from acp_recovery.history.transcript import ShownCall, Transcript, unmarked
from acp_recovery.report.html.timeline import unmarked_excerpt
from acp_recovery.results import Finding
from acp_recovery.scenario.markers import Label, find_markers

MOST_ROWS = 24
_KINDS = ("user", "thought", "answer", "call", "result")


@dataclass
class Cell:
    """One message in one column. `place` is its order there, from 1. `flag` is "offends", "absent" or empty."""

    text: str
    place: int | None = None
    flag: str = ""
    events: Collection[int] = ()


@dataclass
class Row:
    name: str
    cells: list[Cell]
    damaged: bool = False
    left_out_before: int = 0


@dataclass
class Sides:
    title: str
    heads: tuple[str, str, str]
    rows: list[Row] = field(default_factory=list)


def sides_of(history: History, findings: Sequence[Finding]) -> list[Sides]:
    """One table for each of the first two recoveries that have a finding."""
    if history.header.subject == "client":
        tables = [_of_client(ClientView(history.events), finding) for finding in findings[:1]]
    else:
        view = AgentView(history)
        about: dict[Recovery, list[Finding]] = {}
        for finding in findings if view.recoveries else ():
            before = [recovery for recovery in view.recoveries if recovery.at <= finding.event]
            about.setdefault(before[-1] if before else view.recoveries[0], []).append(finding)
        tables = [_of_agent(view, recovery, found) for recovery, found in list(about.items())[:2]]
    return [Sides(table.title, table.heads, _shortened(table.rows)) for table in tables if table.rows]


def _of_agent(view: AgentView, recovery: Recovery, findings: list[Finding]) -> Sides:
    expected, broken = Expected(view, recovery), {finding.rule for finding in findings}
    live: dict[Label, Cell] = {}
    for turn in (turn for turn in recovery.earlier if turn.number):
        live[Label("user", turn.number)] = Cell(unmarked_excerpt(turn.prompt))
        shown = _shown(turn.live, turn.live_calls)
        live |= {label: cell for label, cell in shown.items() if label.turn == turn.number and label.kind != "user"}
        if not turn.scripted:
            live[Label("answer", turn.number)] = Cell(unmarked_excerpt(turn.live.text["agent"]))
    replayed = _shown(recovery.shown, recovery.shown_calls)
    requests = [request for turn in recovery.turns[:1] for _, request in turn.main_requests]
    later = {turn.number for turn in recovery.turns} - {label.turn for label in live}
    sent = _in_text(part.text for request in requests[:1] for part in request.parts)
    got = {label: cell for label, cell in sent.items() if label.turn not in later and label.kind != "result"}
    for label in (label for label in got if label.kind == "call"):
        got[label].text = (
            "the call and its result"
            if label._replace(kind="result") in sent
            else "the call, not the tool's own result"
        )

    lacks = {message.label for message in expected.messages if message.marked and "replay-whole" in broken}
    lacks |= set(expected.calls if "tools-replayed" in broken else ())
    forgot = set(expected.owed_to_model if "context-whole" in broken else ())
    no_replay = "absent" if recovery.succeeded and recovery.replays else "no replay"
    _number(live, replayed, got)
    rows = [
        Row(
            label.describe(),
            [
                live.get(label, Cell("not shown", flag="absent")),
                replayed.get(label, Cell(no_replay, flag="offends" if label in lacks else "absent")),
                got.get(
                    label, Cell("absent" if requests else "no request", flag="offends" if label in forgot else "absent")
                ),
            ],
            label in expected.damaged,
        )
        for label in _in_order({*live, *replayed, *got})
    ]
    named = {id(call) for call in recovery.shown_calls.values()}
    extras = [(f"other {role} text", _other(text, at)) for role, at, text in recovery.shown.runs() if unmarked(text)]
    extras += [("other tool call", _call(call)) for call in recovery.shown.calls.values() if id(call) not in named]
    rows += [Row(name, [Cell("", flag="absent"), cell, Cell("", flag="absent")]) for name, cell in extras]
    _mark(rows, findings)
    ending = "" if recovery.succeeded else ", which did not succeed"
    title = f"Recovery {view.recoveries.index(recovery) + 1}: {recovery.method}{ending}"
    return Sides(title, ("Live", "Replayed", "The model got"), rows)


def _of_client(view: ClientView, finding: Finding) -> Sides:
    turns = [turn for turn in view.turns if turn.at <= finding.event]
    if not turns:
        return Sides("", ("", "", ""))
    last = turns[-1]
    prompts = [prompt for prompt in last.prompts if prompt.at <= finding.event] or last.prompts[:1]
    live: dict[Label, Cell] = {}
    for turn in turns:
        live[turn.label] = Cell("sent by the user")
        for label, cell in _in_text(["".join(turn.output)]).items():
            if label.turn == turn.number:
                live.setdefault(label, cell)
            elif label in live:
                live[label] = Cell(f"{live[label].text} (shown again in turn {turn.number})", flag="offends")
    restores = [restore for restore in view.restores if restore.at <= (last.ended_at or finding.event)]
    replayed = _in_text("".join(restore.replay) for restore in restores[-1:])
    got = _in_text(prompt.text for prompt in prompts[-1:])
    _number(live, replayed, got)
    rows = [
        Row(label.describe(), [side.get(label, Cell("absent", flag="absent")) for side in (live, replayed, got)])
        for label in _in_order({*live, *replayed, *got})
        if label.turn != last.number or label.kind == "user"
    ]
    return Sides(f"At turn {last.number}", ("Live", "Replayed by the agent", "The agent got in the prompt"), rows)


def _shown(transcript: Transcript, calls: dict[Label, ShownCall]) -> dict[Label, Cell]:
    cells = {label: _call(call) for label, call in calls.items()}
    for label, seen in transcript.markers.items():
        remarks = [f"{len(seen.begins)} times"] if len(seen.begins) > 1 else []
        remarks += [] if seen.begins and seen.ends else ["cut short"]
        usual = {"answer": "agent"}.get(label.kind, label.kind)
        remarks += [f"as {role} text" for role in sorted(seen.roles) if role != usual]
        text = _remarked(unmarked_excerpt(transcript.said(label)), remarks)
        cells.setdefault(label, Cell(text, events=sorted(position.at for position in seen.begins + seen.ends)))
    return dict(sorted(cells.items(), key=lambda pair: min(pair[1].events)))


def _in_text(texts: Iterable[str]) -> dict[Label, Cell]:
    text = "\n".join(texts)
    begins = [marker for marker in find_markers(text) if not marker.ends]
    times, cells = Counter(marker.label for marker in begins), {}
    for marker in begins:
        if (label := marker.label) not in cells:
            opening = text[marker.offset : marker.offset + 1000]
            said = unmarked_excerpt(opening.partition(label.end)[0]).strip("… ") or "present"
            cells[label] = Cell(_remarked(said, [f"{times[label]} times"] if times[label] > 1 else []))
    return cells


def _call(call: ShownCall) -> Cell:
    return Cell(f"{call.describe()} {unmarked_excerpt(call.status or 'pending')}", events=(call.at, call.last_at))


def _other(text: str, at: int) -> Cell:
    return Cell(unmarked_excerpt(unmarked(text)), events=(at,))


def _remarked(text: str, remarks: list[str]) -> str:
    return f"({', '.join(remarks)}) {text}" if remarks else text


def _number(*sides: dict[Label, Cell]) -> None:
    """Number the messages of each column whose order differs from the conversation's."""
    for side in sides:
        labels = [label for label in side if label.kind in ("user", "answer")]
        if labels != _in_order(labels):
            for place, label in enumerate(labels, 1):
                side[label].place = place


def _in_order(labels: Iterable[Label]) -> list[Label]:
    known = (label for label in labels if label.kind in _KINDS)
    return sorted(known, key=lambda label: (label.turn, label.part, _KINDS.index(label.kind)))


def _mark(rows: list[Row], findings: list[Finding]) -> None:
    offending = {finding.event for finding in findings}
    for row in rows:
        if not offending.isdisjoint(row.cells[1].events):
            row.cells[1].flag = "offends"


def _shortened(rows: list[Row]) -> list[Row]:
    """The rows around the first that offends, and the last one."""
    first = next((n for n, row in enumerate(rows) if any(cell.flag == "offends" for cell in row.cells)), 0)
    start = max(min(first - 4, len(rows) - MOST_ROWS), 0)
    if len(rows) <= MOST_ROWS:
        return rows
    kept = rows[start : start + MOST_ROWS - 1]
    kept[0].left_out_before, rows[-1].left_out_before = start, len(rows) - start - MOST_ROWS
    return [*kept, rows[-1]]
