"""The evidence that stands beside a finding, as every format words it. It is an agent's text, and not yet escaped."""

import os
from collections.abc import Iterator

from acp_recovery.history.stored import StoredBytes
from acp_recovery.results import KEPT_README, Finding, Result
from acp_recovery.text import first_difference, visible

_SHOWN = 96
_LEAD = 40


def evidence_of(finding: Finding) -> Iterator[tuple[str, str]]:
    """Each piece, with its name."""
    if finding.stored is not None:
        yield "Store", "\n".join(_stored(finding.stored))
    yield from (pair for pair in (("Model refused", finding.refusal), ("Stderr", finding.stderr)) if pair[1])


def kept_readme(result: Result, out: str) -> str:
    """The file that says how to start the agent on the result's kept sandbox, if it has one."""
    return result.kept and os.path.join(out, result.kept, KEPT_README)


def _stored(stored: StoredBytes) -> Iterator[str]:
    start = max(first_difference(stored.before, stored.after) - _LEAD, 0)
    yield f"{stored.path}, {stored.where}"
    yield f"before the fault   {_stretch(stored.before, start)}"
    yield f"after the fault    {_stretch(stored.after, start)}"
    if stored.later is not None:
        if stored.rewritten:
            later = f"(written anew) {_stretch(stored.later, 0)}"
        else:
            later = "(no change here)" if stored.later == stored.after else _stretch(stored.later, start)
        yield f"agent wrote again  {later}"


def _stretch(text: str, start: int) -> str:
    shown = visible(text[start : start + _SHOWN])
    return f"{'…' * bool(start)}{shown}{'…' * (len(text) > start + _SHOWN)}" or "(nothing)"
