"""An agent that exists only as a function from steps to the rules that they break, for tests that start no process."""

from acp_recovery.history.events import Header, History, TurnBegan
from acp_recovery.history.file import dump_history
from acp_recovery.results import Finding, Result
from acp_recovery.run.worker import JobResult
from acp_recovery.scenario.steps import Recover, Turn
from acp_recovery.scenario.traits import count_turns


class Pretend:
    """Each keyword is a rule, with a test of one step: the rule breaks if a turn or a recovery follows such a step."""

    def __init__(self, **mistakes):
        self.mistakes = {rule.replace("_", "-"): trips for rule, trips in mistakes.items()}
        self.executed = []

    def __call__(self, scenario):
        self.executed.append(scenario)
        actions = scenario.actions()
        turns = [TurnBegan(turn=number + 1) for number in range(count_turns(actions))]
        findings = []
        for rule, trips in self.mistakes.items():
            for place, action in enumerate(actions):
                if trips(action, actions[:place]) and any(isinstance(a, Turn | Recover) for a in actions[place + 1 :]):
                    severity = "warning" if scenario.racy else "error"
                    event = count_turns(actions[: place + 1]) - 1
                    findings.append(
                        Finding(rule=rule, severity=severity, basis="recovery", message="", reproduce="", event=event)
                    )
                    break
        status = "failed" if findings and not scenario.racy else "passed"
        result = Result(scenario="", status=status, findings=findings, exercised={"load-succeeds": 1})
        return JobResult(result, dump_history(History(Header(scenario=""), turns)))


def killed_in_tool(action, _):
    return isinstance(action, Turn) and action.at in ("tool-start", "tool-running") and bool(action.interruption)
