"""From a history to the result of its scenario."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import Any

import msgspec
from msgspec import structs

from acp_recovery.history import events as ev
from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.client_view import ClientView
from acp_recovery.results import Excuse, Finding, Result, cause_name
from acp_recovery.rules.agent import AGENT_RULES
from acp_recovery.rules.client import CLIENT_RULES
from acp_recovery.rules.explaining.findings import explained, with_shared_loss
from acp_recovery.rules.levels import rules_not_shown
from acp_recovery.rules.rule import HELD, Broken, Excused, Outcome, Rule, Unexercised, Unproven
from acp_recovery.text import excerpt, generalized, listed, quoted

ALL_RULES: dict[str, Rule[Any]] = {**AGENT_RULES, **CLIENT_RULES}

# These have something to look at even where nothing was recovered.
_INCIDENTAL = {"wire-valid", "no-hang"}
_SEVERAL_FILES = Excused("It takes damage to several files at once. No one file caused it.")


def judge(history: ev.History) -> Result:
    if history.cut_short:
        # Even a breach proves nothing, since the evidence that excuses it comes last.
        reason = "The history was cut short: its end is missing. Run the scenario again."
        return Judgement(ev.History(history.header, [ev.Abandoned(status="inconclusive", reason=reason)])).result()
    if history.result is not None:
        result = msgspec.convert(history.result, Result)
        kept = "A masked value was part of what the rules compare, so this is the result that the run recorded."
        return structs.replace(result, reason=f"{result.reason} {kept}".strip())
    return Judgement(history).result()


class Judgement:
    """The outcomes of all rules on a history. `breaches` also has those of a first attempt, ahead of its timeout."""

    def __init__(self, history: ev.History) -> None:
        self._history, self._header = history, history.header
        is_client = history.header.subject == "client"
        self.view = ClientView(history.events) if is_client else AgentView(history)
        self._endings = [event for event in history.events if isinstance(event, ev.Abandoned)]
        self._refusal = refusal.describe() if (refusal := ev.refusal_in(history.events)) else ""
        self._outcomes: dict[str, list[Outcome]] = {}
        rules: Mapping[str, Rule[Any]] = CLIENT_RULES if is_client else AGENT_RULES
        for rule in rules.values():
            try:
                self._outcomes[rule.id] = [self._unless_several_files(rule.id, each) for each in rule.check(self.view)]
            except Exception as error:
                reason = f"The rule {rule.id} crashed, which is a bug in acp-recovery: {error!r}"
                self._endings.append(ev.Abandoned(status="inconclusive", reason=reason))

    @cached_property
    def breaches(self) -> dict[str, list[Broken]]:
        found: dict[str, list[Broken]] = defaultdict(list)
        for rule, outcome in self._each_outcome():
            if isinstance(outcome, Broken):
                found[rule].append(self._weighed(rule, outcome))
        for at, event in enumerate(self._history.events):
            if isinstance(event, ev.FirstAttempt):
                attempt = self._first_attempt(event)
                for rule, each in ((rule, each) for rule, breaches in attempt.breaches.items() for each in breaches):
                    message = f"In the first attempt: {each.message}"
                    found[rule].append(replace(each, message=message, at=at, first_attempt=(attempt.view, each)))
        return found

    @property
    def needs_control(self) -> bool:
        return any(breach.needs_control for breaches in self.breaches.values() for breach in breaches)

    def result(self) -> Result:
        """The result. A broken rule fails the scenario even if it was abandoned later."""
        history, header = self._history, self._header
        firsts = {rule: min(each, key=lambda b: (b.only_a_warning, b.at)) for rule, each in self.breaches.items()}
        findings = [self._finding(ALL_RULES[rule], first) for rule, first in firsts.items()]
        findings = with_shared_loss(findings, list(firsts.values()))
        excuses = Counter((rule, each.reason) for rule, each in self._each_outcome() if isinstance(each, Excused))
        remarks = dict.fromkeys(event.text for event in history.events if isinstance(event, ev.Remark | ev.Measured))
        measured = next((event for event in history.events if isinstance(event, ev.Measured)), None)
        ending = next(self._reasons_not_to_pass(), None)
        if ending and ending.status == "inconclusive" and self._refusal:
            ending = structs.replace(ending, reason=f"{ending.reason}\n{self._refusal}")
        failed = any(finding.severity == "error" for finding in findings)
        return Result(
            scenario=header.scenario,
            title=header.title,
            level=header.level,
            status="failed" if failed else ending.status if ending else "passed",
            reason=ending.reason if ending and (self._endings or not failed) else " ".join(remarks),
            findings=sorted(findings, key=lambda finding: finding.severity),
            exercised=dict(Counter(rule for rule, each in self._each_outcome() if not isinstance(each, Unexercised))),
            excuses=[Excuse(rule, reason, times) for (rule, reason), times in excuses.items()],
            unchanged_share=self.view.unchanged_share if isinstance(self.view, AgentView) else None,
            load_seconds=measured.seconds if measured else None,
            load_peak_bytes=measured.peak_bytes if measured else None,
            needs_machine=ending is not None and ending.culprit == "machine",
            unjudged=ending is not None and ending.culprit in ("service", "store"),
            shared=header.is_shared,
            agent_starts=history.starts,
            seconds=history.events[-1].t if history.events else 0.0,
        )

    def _narrowed(self, rule: str, breach: Broken) -> ev.Narrowed | None:
        found = self.view.narrowed if isinstance(self.view, AgentView) else []
        return next((each for each in found if (rule, breach.kind) in each.breaches), None)

    def _unless_several_files(self, rule: str, outcome: Outcome) -> Outcome:
        narrowed = self._narrowed(rule, outcome) if isinstance(outcome, Broken) else None
        return _SEVERAL_FILES if narrowed is not None and not narrowed.alone else outcome

    def _each_outcome(self) -> Iterator[tuple[str, Outcome]]:
        return ((rule, outcome) for rule, outcomes in self._outcomes.items() for outcome in outcomes)

    def _reasons_not_to_pass(self) -> Iterator[ev.Abandoned]:
        if any(self._is_inherited("load-succeeds", breach) for breach in self.breaches.get("load-succeeds", ())):
            yield ev.Abandoned(status="skipped", reason="The previous release cannot load its own session either.")
        yield from self._endings
        yield from (ev.Abandoned(status="inconclusive", reason=reason) for reason in self._doubts())

    def _doubts(self) -> Iterator[str]:
        yield from (each.reason for _, each in self._each_outcome() if isinstance(each, Unproven))
        if all(rule in _INCIDENTAL for rule, _ in self._each_outcome()):
            yield "No rule had anything to look at. A scenario needs a turn, then a recovery."
        if isinstance(self.view, AgentView) and self._header.model == "scripted":
            held = {rule for rule, outcome in self._each_outcome() if outcome is HELD}
            replayed = any(recovery.replays for recovery in self.view.recoveries)
            if missing := rules_not_shown(self._header.scenario, held, replayed=replayed):
                forgets = " The model got none of the earlier conversation, and the agent drops it even with no fault."
                cause = forgets if "context-whole" in missing else ""
                yield f"A level needs {listed(missing)} to hold here, and nothing showed that.{cause}"

    def _first_attempt(self, attempt: ev.FirstAttempt) -> Judgement:
        events = list(takewhile(lambda event: not isinstance(event, ev.TimedOut), attempt.events))
        evidence = [event for event in self._history.events if isinstance(event, ev.Control | ev.PreviousBreach)]
        return Judgement(ev.History(self._header, [*ev.before_last_request(events), *evidence]))

    def _weighed(self, rule: str, breach: Broken) -> Broken:
        """The breach, with what else the history says of it."""
        if not isinstance(self.view, AgentView):
            return breach
        notes = [seen.text for seen in self.view.store_seen if not set(seen.turns).isdisjoint(breach.turns)]
        milder = []
        for at, fault in self.view.file_faults:
            if fault.of == "metadata" and self._narrowed(rule, breach):
                notes.append(f"The one damaged file is {quoted(fault.changes[0].path)}.")
            last_turn = {turn.number for turn in self.view.turns if turn.at < at}
            if fault.kind == "stale" and breach.kind == "missing" and set(breach.turns) == {max(last_turn)}:
                milder.append("The stale file may be what says that the last turn is complete.")
        if self._header.racy and breach.turns and self.view.interrupted_turns.issuperset(breach.turns):
            milder.append("Timing decides this for the turn in flight.")
        if self._is_inherited(rule, breach):
            milder.append("This is a defect of the previous release, which does the same with its own session.")
        message = " ".join([breach.message, *notes, *milder])
        return replace(breach, message=message, only_a_warning=breach.only_a_warning or bool(milder))

    def _is_inherited(self, rule: str, breach: Broken) -> bool:
        previous = self.view.previous_breaches if isinstance(self.view, AgentView) else []
        # How a load fails says little, as each release has its own error.
        same = [old for old in previous if old.rule == rule and (old.kind == breach.kind or rule == "load-succeeds")]
        return bool(same) and {turn for old in same for turn in old.turns}.issuperset(breach.turns)

    def _finding(self, rule: Rule[Any], first: Broken) -> Finding:
        finding = Finding(
            rule=rule.id,
            severity="warning" if first.only_a_warning else rule.severity,
            basis=rule.basis(self._header),
            message=first.message,
            reproduce=self._header.reproduce,
            event=first.at,
            times=len(self.breaches[rule.id]),
            cause=cause_name(rule.id, first.kind, words=generalized(excerpt(first.detail))),
            kind=first.kind,
            advice=first.fix,
        )
        view, breach = first.first_attempt or (self.view, first)
        if isinstance(view, AgentView):
            try:
                finding = explained(finding, breach, view, by_fault=rule.by_fault)
            except Exception as error:
                # The finding stands without its explanation.
                advice = f"{rule.fix} (acp-recovery could not explain this further: {error!r}. Please report that.)"
                finding = structs.replace(finding, advice=advice)
        why = f" This may be why: {self._refusal}" if self._refusal else ""
        numbers = f" (Its turns count from {self._header.first_turn}, as it ran in a group.)" * self._header.is_shared
        return structs.replace(finding, message=finding.message + why + numbers)
