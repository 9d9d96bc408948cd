"""The steps of a scenario.

A step starts the agent, connects, creates its session or recovers it when it needs to, and a store fault stops the
agent first. That keeps files short, and lets a generator drop steps freely while it shrinks.
"""

from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from acp_recovery.faults import END_OF_INPUT, DamageKind, Interruption, TearKind
from acp_recovery.scenario.markers import PATTERN
from acp_recovery.text import quoted

MAX_TEXT_BYTES = 16 * 1024 * 1024
MAX_SCENARIO_BYTES = 64 * 1024 * 1024
MAX_CALLS = 100
MAX_TURNS = 2000
# A turn that is played again gets this added to its number.
SECOND_TRY = 10_000
# An agent may refuse or cut a message of this size, and the scenario goes on.
LARGE_BYTES = 32 * 1024

Size = Annotated[int, Meta(ge=0, le=MAX_TEXT_BYTES)]
Ordinal = Annotated[int, Meta(ge=1, le=MAX_TURNS)]
Level = Literal["restart", "crash", "damage"]
LEVELS: tuple[Level, ...] = ("restart", "crash", "damage")
ToolOutcome = Literal["ok", "fail"]

Point = Literal["mid-request", "model-asked", "mid-stream", "permission", "tool-start", "tool-running", "event"]
TOOL_POINTS = ("permission", "tool-start", "tool-running")


class BaseStep(Struct, frozen=True, kw_only=True, tag_field="do", forbid_unknown_fields=True, omit_defaults=True):
    pass


class Turn(BaseStep, frozen=True, tag="turn"):
    """One prompt and all that follows from it.

    Each list in `tools` is one reply of the model: a remark, then calls made in parallel. With `silent` there is no
    remark. A text is filled up to its size in bytes, with `wide` in characters of several bytes each.
    The fault `by` lands when the point `at` is reached for the `nth` time.
    """

    session: str = "main"
    prompt: str = ""
    thought: str = ""
    tools: tuple[tuple[ToolOutcome, ...], ...] = ()
    result: str = ""
    answer: str = ""
    silent: bool = False
    wide: bool = False
    prompt_size: Size = 0
    remark_size: Size = 0
    result_size: Size = 0
    answer_size: Size = 0
    attach: tuple[Literal["image", "link"], ...] = ()
    repeat: Ordinal = 1
    unloaded: bool = False
    disk_full: bool = False
    at: Point | None = None
    nth: Ordinal = 1
    by: Interruption | Literal["cancel", "model-error"] | None = None

    def __post_init__(self) -> None:
        if (self.at is None) != (self.by is None):
            raise ValueError("`at` and `by` go together")
        if not all(self.tools):
            raise ValueError("each list in `tools` needs at least one call")
        if self.nth > 1 and self.at is None:
            raise ValueError("`nth` needs `at`")
        if (self.result or self.result_size or self.remark_size) and not self.tools:
            raise ValueError("`result`, `result_size` and `remark_size` need `tools`")
        if self.silent and (self.remark_size or not self.tools):
            raise ValueError("`silent` needs `tools`, and leaves no remark for `remark_size`")
        if self.wide and not self.largest:
            raise ValueError("`wide` needs a size to fill a text up to")
        if self.calls > MAX_CALLS:
            raise ValueError(f"a turn has at most {MAX_CALLS} tool calls")
        if PATTERN.search(f"{self.prompt} {self.thought} {self.result} {self.answer}"):
            raise ValueError("a text must not hold a marker: the suite adds its own")
        reached = {"model-asked": len(self.tools) + 1, "mid-stream": len(self.tools) + 1, "mid-request": 1}
        reached |= dict.fromkeys(TOOL_POINTS, self.calls)
        if self.nth > reached.get(self.at or "", self.nth):
            raise ValueError(f'this turn never reaches "{self.at}" {self.nth} time(s): see `tools` and `nth`')
        if self.by == "model-error" and self.at != "model-asked":
            raise ValueError('by = "model-error" needs at = "model-asked"')
        if self.at == "mid-request" and self.by not in END_OF_INPUT.values():
            raise ValueError(f'at = "mid-request" needs by = {" or ".join(map(quoted, END_OF_INPUT.values()))}')

    @property
    def calls(self) -> int:
        return sum(map(len, self.tools))

    @property
    def text_size(self) -> int:
        said = max(self.prompt_size, len(self.prompt)) + max(self.answer_size, len(self.answer))
        replies = self.remark_size * len(self.tools) + len(self.thought) * (len(self.tools) + 1)
        return said + replies + max(self.result_size, len(self.result)) * self.calls

    @property
    def largest(self) -> int:
        return max(self.prompt_size, self.remark_size, self.result_size, self.answer_size)


class Stop(BaseStep, frozen=True, tag="stop"):
    """Ends the agent, or the connection to it, while it is idle. "close" is what an editor does when it quits."""

    by: Interruption | Literal["close"] = "close"


class Recover(BaseStep, frozen=True, tag="recover"):
    """Asks for a session back. The fault `by` lands when the replay has begun."""

    session: str = "main"
    replay: bool = True
    slow_reader: bool = False
    elsewhere: bool = False
    second_owner: bool = False
    by: Interruption | None = None

    def __post_init__(self) -> None:
        if not self.replay and (self.by or self.slow_reader):
            raise ValueError("`by` and `slow_reader` need a replay to land in")


class Open(BaseStep, frozen=True, tag="open"):
    """Creates a session and leaves it empty."""

    session: str = "main"


class LoadUnknown(BaseStep, frozen=True, tag="load-unknown"):
    """Asks for a session that never was."""


class Configure(BaseStep, frozen=True, tag="configure"):
    """Chooses another mode, and another value for the config options."""

    session: str = "main"


class Compact(BaseStep, frozen=True, tag="compact"):
    """Runs the agent's own command that summarises the context."""

    session: str = "main"


class Retry(BaseStep, frozen=True, tag="retry"):
    """Sends the last prompt again, with the same idempotency key."""


class Upgrade(BaseStep, frozen=True, tag="upgrade"):
    """The steps before this one run on the previous release, and the rest on this build."""


class Damage(BaseStep, frozen=True, tag="damage"):
    """Damages the stored record of one message of a turn, or of every message.

    With `alone`, the scenario is skipped where a call and its result are one record.
    """

    kind: DamageKind
    of: Literal["prompt", "remark", "call", "result", "answer", "every-message"] = "answer"
    turn: Ordinal = 2
    alone: bool = False


class Tear(BaseStep, frozen=True, tag="tear"):
    """Leaves the files that were being written as a crash in mid write would."""

    kind: TearKind = "half"


class Cut(BaseStep, frozen=True, tag="cut"):
    """Keeps the first `keep` records of an append-only store, and with `inside` half of the next."""

    keep: Annotated[int, Meta(ge=0)]
    inside: bool = False


class Converse(BaseStep, frozen=True, tag="converse"):
    """Short for four turns: one with a thought, a tool that succeeds, a tool that fails, and plain text."""

    session: str = "main"


class Verify(BaseStep, frozen=True, tag="verify"):
    """Short for: recover, a turn with a tool, a restart, a second recovery, and a last turn."""

    session: str = "main"
    replay: bool = True


StoreFault = Damage | Tear | Cut
Action = Turn | Stop | Recover | Open | LoadUnknown | Configure | Compact | Retry | Upgrade | StoreFault
Step = Action | Converse | Verify


class Scenario(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A scenario for an agent. In a `racy` one, timing decides what the agent can know of the turn in flight.

    One that `needs_process` is skipped under `--url`, where a stop is only the end of a connection.
    """

    id: str = ""
    title: str = ""
    level: Level = "damage"
    racy: bool = False
    needs_process: bool = False
    step: tuple[Step, ...]

    def __post_init__(self) -> None:
        if not self.step:
            raise ValueError("a scenario needs at least one [[step]]")
        turns: list[Turn] = []
        sessions: set[str] = set()
        for action in self.actions():
            if isinstance(action, Turn | Open | Configure | Compact):
                sessions.add(action.session)
            if isinstance(action, Recover) and action.session not in sessions:
                raise ValueError(f'no step makes the session "{action.session}" before it is recovered')
            if isinstance(action, Turn):
                turns += [action] * action.repeat
            if len(turns) > MAX_TURNS:
                raise ValueError(f"a scenario has at most {MAX_TURNS} turns")
            if isinstance(action, Retry) and not turns:
                raise ValueError("`retry` needs a turn before it")
            if isinstance(action, Damage) and action.of != "every-message":
                if action.turn > len(turns):
                    raise ValueError(f"`damage` aims at turn {action.turn}, but {len(turns)} came before it")
                if action.of in ("remark", "call", "result") and not turns[action.turn - 1].tools:
                    raise ValueError(f"`damage` aims at the {action.of} of turn {action.turn}, which has no tools")
                if action.of == "remark" and turns[action.turn - 1].silent:
                    raise ValueError(f"`damage` aims at the remark of turn {action.turn}, which is silent")
        if sum(turn.text_size for turn in turns) > MAX_SCENARIO_BYTES:
            raise ValueError(f"a scenario has at most {MAX_SCENARIO_BYTES >> 20} MiB of text")

    def actions(self) -> list[Action]:
        """The steps, with the shorthands written out."""
        return [action for step in self.step for action in _expand(step)]

    def without_faults(self) -> "Scenario":
        """The same conversation in one process, to show what the agent drops or refuses of its own accord."""
        kept = [
            replace(action, at=None, by=None, nth=1, unloaded=False, disk_full=False)
            if isinstance(action, Turn)
            else action
            for action in self.actions()
            if isinstance(action, Turn | Configure | Compact)
        ]
        return Scenario(step=tuple(kept))


def _expand(step: Step) -> Iterator[Action]:
    if isinstance(step, Converse):
        yield Turn(session=step.session, thought="The user wants a plan.")
        yield Turn(session=step.session, tools=(("ok",),))
        yield Turn(session=step.session, tools=(("fail",),))
        yield Turn(session=step.session)
    elif isinstance(step, Verify):
        yield Recover(session=step.session, replay=step.replay)
        yield Turn(session=step.session, tools=(("ok",),))
        yield Stop()
        yield Recover(session=step.session, replay=step.replay)
        yield Turn(session=step.session)
    else:
        yield step
