"""The steps of a scenario.

A step starts the agent, connects, creates its session or recovers it when it needs to, and a store fault stops the
agent first. That keeps files short, and lets a generator drop steps freely while it shrinks.
"""

from collections.abc import Iterable, Iterator
from typing import Annotated, Literal, cast, get_args

from msgspec import Meta, Struct
from msgspec.structs import replace

from acp_recovery.faults import END_OF_INPUT, DamageKind, FileDamageKind, Interruption, ModelFault, TearKind, TurnFault
from acp_recovery.scenario.markers import PATTERN, Label
from acp_recovery.text import quoted

MAX_TEXT_BYTES = 16 * 1024 * 1024
MAX_SCENARIO_BYTES = 256 * 1024 * 1024
MAX_CALLS = 100
MAX_TURNS = 2000
# A turn that is played again gets this added to its number.
SECOND_TRY = 10_000
ALL_TURNS = range(SECOND_TRY)
# An agent may refuse or cut a message of this size, and the scenario goes on.
LARGE_BYTES = 32 * 1024


def among(labels: Iterable[Label], turns: range) -> list[Label]:
    """The labels of these turns, and of their second tries."""
    return [label for label in labels if label.turn % SECOND_TRY in turns]


Size = Annotated[int, Meta(ge=0, le=MAX_TEXT_BYTES)]
Ordinal = Annotated[int, Meta(ge=1, le=MAX_TURNS)]
Level = Literal["restart", "crash", "damage"]
LEVELS: tuple[Level, ...] = ("restart", "crash", "damage")
ToolOutcome = Literal["ok", "fail"]

Point = Literal["mid-request", "model-asked", "mid-stream", "permission", "tool-start", "tool-running", "event"]
TOOL_POINTS = ("permission", "tool-start", "tool-running")
MODEL_FAULTS: tuple[ModelFault, ...] = get_args(ModelFault)
TURN_FAULTS: tuple[TurnFault, ...] = get_args(TurnFault)
FilePart = Literal["metadata", "header", "transcript"]
# The names that agents give to a command that empties the model's context.
CLEAR_COMMANDS = ("clear", "reset")
_FAULT_FLAGS = ("unloaded", "first_owner", "disk_full")


class BaseStep(Struct, frozen=True, kw_only=True, tag_field="do", forbid_unknown_fields=True, omit_defaults=True):
    pass


class Turn(BaseStep, frozen=True, tag="turn"):
    """One prompt and all that follows from it.

    Each list in `tools` is one reply of the model: a remark, then calls made in parallel. With `silent` there is no
    remark. A text is filled up to its size in bytes, with `wide` in characters of several bytes each, and with `emoji`
    in emoji alone. With `subagent` the calls are a subagent's, and with `plan` the model first sets a plan.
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
    emoji: Literal["even", "odd"] | None = None
    subagent: bool = False
    plan: bool = False
    prompt_size: Size = 0
    remark_size: Size = 0
    result_size: Size = 0
    answer_size: Size = 0
    attach: tuple[Literal["image", "huge-image", "link"], ...] = ()
    repeat: Ordinal = 1
    unloaded: bool = False
    first_owner: bool = False
    disk_full: bool = False
    at: Point | None = None
    nth: Ordinal = 1
    by: Interruption | TurnFault | None = None

    def __post_init__(self) -> None:
        self._check_content()
        self._check_fault()

    def _check_content(self) -> None:
        if not all(self.tools):
            raise ValueError("each list in `tools` needs at least one call")
        if (self.result or self.result_size or self.remark_size) and not self.tools:
            raise ValueError("`result`, `result_size` and `remark_size` need `tools`")
        if self.silent and (self.remark_size or not self.tools):
            raise ValueError("`silent` needs `tools`, and leaves no remark for `remark_size`")
        if (self.wide or self.emoji) and not self.largest:
            raise ValueError(f"`{'wide' if self.wide else 'emoji'}` needs a size to fill a text up to")
        if self.wide and self.emoji:
            raise ValueError("`wide` and `emoji` exclude each other")
        if self.subagent and (self.silent or self.remark_size or self.plan or not self.tools):
            raise ValueError("`subagent` needs `tools`, and excludes `silent`, `remark_size` and `plan`")
        if self.calls > MAX_CALLS:
            raise ValueError(f"a turn has at most {MAX_CALLS} tool calls")
        if PATTERN.search(f"{self.prompt} {self.thought} {self.result} {self.answer}"):
            raise ValueError("a text must not hold a marker: the suite adds its own")

    def _check_fault(self) -> None:
        if (self.at is None) != (self.by is None):
            raise ValueError("`at` and `by` go together")
        if self.nth > 1 and self.at is None:
            raise ValueError("`nth` needs `at`")
        if self.at and (self.plan or (self.subagent and self.at not in ("tool-start", "tool-running"))):
            raise ValueError('`plan` takes no `at`, and `subagent` only "tool-start" or "tool-running"')
        reached = {"model-asked": len(self.tools) + 1, "mid-stream": len(self.tools) + 1, "mid-request": 1}
        reached |= dict.fromkeys(TOOL_POINTS, self.calls)
        if self.nth > reached.get(self.at or "", self.nth):
            raise ValueError(f'this turn never reaches "{self.at}" {self.nth} time(s): see `tools` and `nth`')
        if self.by in (*MODEL_FAULTS, "http-lose-202") and self.at != "model-asked":
            raise ValueError(f'by = "{self.by}" needs at = "model-asked"')
        if self.by == "deny" and self.at != "permission":
            raise ValueError('by = "deny" needs at = "permission"')
        if self.at == "mid-request" and self.by not in END_OF_INPUT.values():
            raise ValueError(f'at = "mid-request" needs by = {" or ".join(map(quoted, END_OF_INPUT.values()))}')

    @property
    def calls(self) -> int:
        return sum(map(len, self.tools))

    @property
    def interruption(self) -> Interruption | None:
        """Its fault, if that ends the agent or the connection."""
        return None if self.by in TURN_FAULTS else cast(Interruption | None, self.by)

    @property
    def may_fail(self) -> bool:
        """Whether something is done to it, so that it need not end with the model's answer."""
        return bool(self.by or self.unloaded or self.first_owner or self.disk_full or "huge-image" in self.attach)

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
    """Asks for a session back. The fault `by` lands when the replay has begun.

    `cwd` says how the working directory differs from the session's. With `other_server` the request names an MCP server
    that the session never had. With `measure` its time and memory are reported, and the agent may refuse it.
    """

    session: str = "main"
    replay: bool = True
    slow_reader: bool = False
    elsewhere: bool = False
    second_owner: bool = False
    cwd: Literal["trailing-slash", "moved", "another"] | None = None
    other_server: bool = False
    same_minute: bool = False
    measure: bool = False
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


class Clear(BaseStep, frozen=True, tag="clear"):
    """Runs the agent's own command that empties the context."""

    session: str = "main"


class ListSessions(BaseStep, frozen=True, tag="list"):
    """Asks for the sessions of the working directory. An `optional` step is left out if the agent does not claim it."""

    optional: bool = False


class Close(BaseStep, frozen=True, tag="close"):
    """Closes a session, and leaves the agent running."""

    session: str = "main"
    optional: bool = False


class Delete(BaseStep, frozen=True, tag="delete"):
    session: str = "main"
    optional: bool = False


class Fork(BaseStep, frozen=True, tag="fork"):
    """Makes the session `into`, which starts with the conversation of `session`."""

    session: str = "main"
    into: str = "fork"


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


class DamageFiles(BaseStep, frozen=True, tag="damage-files"):
    """Damages a session's whole transcript, its header record, or the other files that its turns wrote."""

    kind: FileDamageKind
    of: FilePart = "metadata"
    session: str = "main"

    def __post_init__(self) -> None:
        if (self.of, self.kind) in (("header", "stale"), ("transcript", "stale"), ("transcript", "cut-short")):
            raise ValueError(f'the {self.of} cannot be "{self.kind}". To lose the end of a transcript, use `cut`')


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


StoreFault = Damage | DamageFiles | Tear | Cut
# Each calls the method of ACP that has its name, which an agent need not claim.
SessionMethod = ListSessions | Close | Delete | Fork
Command = Compact | Clear
Action = Turn | Stop | Recover | Open | LoadUnknown | Configure | Command | Retry | Upgrade | SessionMethod | StoreFault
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
        _check_sessions(self.actions())
        for action in self.actions():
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
        if self.text_size > MAX_SCENARIO_BYTES:
            raise ValueError(f"a scenario has at most {MAX_SCENARIO_BYTES >> 20} MiB of text")

    @property
    def text_size(self) -> int:
        return sum(action.text_size * action.repeat for action in self.actions() if isinstance(action, Turn))

    def actions(self) -> list[Action]:
        """The steps, with the shorthands written out."""
        return [action for step in self.step for action in _expand(step)]

    def without_faults(self) -> Scenario:
        """The same conversation in one process, to show what the agent drops or refuses of its own accord."""
        kept: list[Action] = []
        # A fork's turns go to its parent, or what a fork loses would pass for a habit.
        parents: dict[str, str] = {}
        for action in self.actions():
            if isinstance(action, Fork):
                parents[action.into] = parents.get(action.session, action.session)
            if isinstance(action, Turn):
                attach = tuple(each for each in action.attach if each != "huge-image")
                action = replace(action, at=None, by=None, nth=1, attach=attach, **dict.fromkeys(_FAULT_FLAGS, False))
            if isinstance(action, Turn | Configure | Command):
                kept.append(replace(action, session=parents.get(action.session, action.session)))
        return Scenario(step=tuple(kept))


def _check_sessions(actions: list[Action]) -> None:
    made: set[str] = set()
    deleted: set[str] = set()
    prompted = None
    for action in actions:
        prompted = action.session if isinstance(action, Turn) else prompted
        name = prompted if isinstance(action, Retry) else getattr(action, "session", None)
        if name in deleted:
            raise ValueError(f'the session "{name}" is used after it was deleted')
        if isinstance(action, Turn | Open | Configure | Command):
            made.add(action.session)
        elif name is not None and name not in made:
            use = "it is recovered" if isinstance(action, Recover) else f"`{action.__struct_config__.tag}` needs it"
            raise ValueError(f'no step makes the session "{name}" before {use}')
        if isinstance(action, Fork):
            if action.into in made:
                raise ValueError(f'`fork` makes the session "{action.into}", which exists already')
            made.add(action.into)
        if isinstance(action, Delete):
            deleted.add(action.session)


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
