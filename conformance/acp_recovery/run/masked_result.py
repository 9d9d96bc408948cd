"""A scenario's result and history as they are shown: without secrets, and so that `check` agrees with the run."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from acp_recovery.config.masking import masked
from acp_recovery.history.events import History
from acp_recovery.results import Result
from acp_recovery.rules.judge import judge


def without_secrets(result: Result, history: History, secrets: Sequence[str]) -> tuple[Result, History]:
    shown = masked(history, secrets)
    # Messages quote stretches of text. Those of the masked history cannot have cut a secret into a small piece.
    again = result if shown is history else judge(shown)
    if _conclusion(again) == _conclusion(result):
        return masked(again, secrets), shown
    # A secret was part of what the rules compare, so the history keeps what they concluded with it.
    result = masked(result, secrets)
    return result, replace(shown, result=msgspec.to_builtins(result))


def _conclusion(result: Result) -> object:
    findings = [(finding.rule, finding.severity, finding.event, finding.times) for finding in result.findings]
    return result.status, findings, result.exercised
