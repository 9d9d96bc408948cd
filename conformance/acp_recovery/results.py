"""What the rules make of one scenario: its status and its findings, as `report.json` holds them."""

import zlib
from typing import Literal

from msgspec import Struct

from acp_recovery.history.stored import StoredBytes
from acp_recovery.scenario.steps import Level

Severity = Literal["error", "warning"]
Basis = Literal["spec", "recovery"]
Status = Literal["passed", "failed", "skipped", "inconclusive"]
# The file that a kept sandbox is explained in.
KEPT_README = "README.txt"
# How the reason for these skips begins.
NEEDS_TRANSPORT, NEEDS_PROTOCOL = "It needs --transport", "It needs --protocol"


class Finding(Struct, frozen=True, kw_only=True):
    """The first breach of a rule in a scenario. `event` is its index in the history, and `times` counts all of them.

    Findings with the same `cause` are reported together. It comes of the `kind` of breach, the part that was `lost`,
    and the `conditions` that came before, and `when` says it in words. `advice` comes of the evidence, and takes the
    place of the rule's own. `known` is the baseline's reason for the finding, which may be empty, or None if the
    baseline does not have it.
    """

    rule: str
    severity: Severity
    basis: Basis
    message: str
    reproduce: str
    event: int
    times: int = 1
    cause: str = ""
    kind: str = ""
    lost: str = ""
    conditions: tuple[str, ...] = ()
    when: str = ""
    advice: str = ""
    stored: StoredBytes | None = None
    refusal: str = ""
    stderr: str = ""
    known: str | None = None


class Excuse(Struct, frozen=True):
    """Why a rule was not held against the program, and how often."""

    rule: str
    reason: str
    times: int


class Result(Struct, frozen=True, kw_only=True):
    """How a scenario went. `exercised` counts what each rule looked at. `history` is a path in the report's folder.

    A failed or inconclusive result is `accepted` when the baseline covers it. It is `unjudged` when the suite never
    got to it, or failed in it. One that `needs_machine` did not run for what this machine lacks. `unchanged_share` is
    the least share of a request to the model that was the same from its start after a recovery. A load that
    the scenario measures has its `load_seconds` and `load_peak_bytes`. `kept` is the path of its kept sandbox.
    One that is `shared` ran in a group with other scenarios.
    """

    scenario: str
    title: str = ""
    level: Level | None = None
    status: Status
    reason: str = ""
    findings: list[Finding] = []
    exercised: dict[str, int] = {}
    excuses: list[Excuse] = []
    unchanged_share: float | None = None
    load_seconds: float | None = None
    load_peak_bytes: int | None = None
    needs_machine: bool = False
    shared: bool = False
    agent_starts: int = 0
    seconds: float = 0.0
    history: str = ""
    kept: str = ""
    accepted: bool = False
    unjudged: bool = False

    @property
    def ran(self) -> bool:
        return self.status in ("passed", "failed")

    @property
    def needs_other_options(self) -> bool:
        """Whether it is for another transport or version of ACP."""
        return self.status == "skipped" and self.reason.startswith((NEEDS_TRANSPORT, NEEDS_PROTOCOL))

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]


def cause_name(*parts: str, words: str = "") -> str:
    """A cause's name, such as "replay-whole.missing.glued-line". A checksum stands for `words`."""
    return ".".join(filter(None, [*parts, words and f"{zlib.crc32(words.encode(errors='replace')):08x}"]))
