"""What a rule is: a function that yields an outcome for each thing that it looks at. With none, it is not exercised."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import NamedTuple

from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.client_view import ClientView
from acp_recovery.history.events import Header
from acp_recovery.results import Basis, Severity
from acp_recovery.rules.loss import Loss


@dataclass(frozen=True)
class Broken:
    """One breach of a rule, at the event with the index `at`.

    A rule that can be broken in several ways gives each a `kind`. A `detail` in the suite's own words, never in the
    program's, tells further ways apart. `turns` has the turns whose messages it is about, and `loss` those it lacks.
    One that `needs_control` may be a habit, so the suite runs the conversation without its faults and judges again.
    """

    message: str
    at: int
    _: KW_ONLY
    kind: str = ""
    detail: str = ""
    fix: str = ""  # for this kind alone, in the place of the rule's
    loss: Loss | None = None
    lacks_text: bool = False  # whether the agent sent a message with no text
    is_failure: bool = False  # of a whole request, or of the agent's start
    turns: Collection[int] = ()
    only_a_warning: bool = False
    needs_control: bool = False
    first_attempt: tuple[AgentView | ClientView, Broken] | None = None  # where it was found, if it was in one


@dataclass(frozen=True)
class Excused:
    """What would be a breach, but for the evidence that the `reason` names. The reports count these by reason."""

    reason: str


@dataclass(frozen=True)
class Unexercised(Excused):
    """What the rule could not look at, for this `reason`. It is reported as an excuse is, but exercises nothing."""


@dataclass(frozen=True)
class Unproven:
    """What may be a breach or a habit, because the control gave no evidence. It makes the scenario inconclusive."""

    reason: str


HELD = None
Outcome = Broken | Excused | Unproven | None
type Check[View] = Callable[[View], Iterable[Outcome]]


class SpecScope(NamedTuple):
    """The scenarios to which a MUST of ACP applies, as a test of their header and in words."""

    covers: Callable[[Header], bool]
    words: str


@dataclass(eq=False, repr=False)
class Rule[View]:
    """A rule, with what the reports say about it. As a decorator it takes its check, and adds itself to `rules`.

    `spec` cites the MUST of ACP behind it, if there is one. One that is `by_fault` names a symptom, which is another
    defect after another fault.
    """

    rules: dict[str, Rule[View]]
    harm: str
    fix: str
    severity: Severity = "error"
    spec: str = ""
    spec_when: SpecScope | None = None
    by_fault: bool = False

    def __call__(self, check: Check[View]) -> Check[View]:
        """Take the check. Its name is the rule's id, and its docstring says when the rule holds."""
        self.check, self.id = check, check.__name__.replace("_", "-")
        self.holds_when = " ".join((check.__doc__ or "").split())
        self.rules[self.id] = self
        return check

    def basis(self, header: Header) -> Basis:
        return "spec" if self.spec and (self.spec_when is None or self.spec_when.covers(header)) else "recovery"

    def describe_basis(self) -> str:
        own = "recovery: this suite's own requirement, where ACP is silent or says SHOULD"
        if not self.spec:
            return f"{own}."
        where = f" That is the basis {self.spec_when.words} Elsewhere it is {own}." if self.spec_when else ""
        return f"spec: a MUST of ACP, in {self.spec}.{where}"


AGENT_RULES: dict[str, Rule[AgentView]] = {}
CLIENT_RULES: dict[str, Rule[ClientView]] = {}
agent_rule, client_rule = partial(Rule[AgentView], AGENT_RULES), partial(Rule[ClientView], CLIENT_RULES)
