"""What can happen in a scenario. A history is a header and these events, in the order in which the suite saw them.

Rules refer to an event by its index. Connections and processes count from 1.
"""

from typing import Literal

from msgspec import Struct, field

from acp_recovery.faults import DamageKind, FaultKind, TearKind, TransportName
from acp_recovery.history.stored import Shape, StoredBytes, StoredFile
from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.protocol.requests import Capabilities
from acp_recovery.scenario.markers import Label
from acp_recovery.scenario.steps import FilePart, Level
from acp_recovery.text import excerpt, listed

# Format 1 has only the markers of long texts in a request to the model, and no text of its replies or of the tool.
FORMAT = 2
# In a client's history this connection is the driver's. On every other one the suite plays the agent.
DRIVER = 0
# How the reason of an `Abandoned` event begins in these two cases.
DID_NOT_LAND = "The fault did not land"
SUITE_FAILED = "acp-recovery itself failed"
# What leads up to the stderr in a reason.
END_OF_STDERR = " The end of its stderr:\n"
# The whole reason where the clock spoiled a scenario, which is then run again.
NEW_MINUTE = "A new minute began between the session's creation and its load."

# A tool call's update that comes ahead of the call, or for a call that never comes.
StrayUpdate = Literal["early", "alone"]
# Who kept a scenario from going on, where that is known. "service" and "store" are those tables of the profile.
Culprit = Literal["agent", "machine", "service", "store"]
# Where the records of a profile's [store] are: in a service, or in files that the suite can or cannot read itself.
Place = Literal["service", "files", "opaque"]


class Export(Struct, frozen=True):
    """What is known of a profile's [store].

    It is `beside_files` if files of the sandbox hold messages too. If its lines are `rows`, they must stay JSON.
    """

    place: Place
    beside_files: bool
    rows: bool


class AgentFacts(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the preflight showed of the agent.

    `usual_notices` is what an undamaged replay holds beside markers, and `stray_updates` what its live turns hold.
    `system_prompt` is how that of its main requests begins. One that `compiles_python` has no bytecode installed.
    An `opaque_store` is in files of the sandbox that cannot be read as records, such as encrypted ones.
    """

    capabilities: Capabilities = Capabilities()
    dialect: str = ""
    offers_tools: bool = False
    system_prompt: str = ""
    tool_works: bool = True
    withholds_results: bool = False
    asks_permission: bool = False
    ends_with_input: bool = True
    stores_in_cache: bool = False
    compiles_python: bool = False
    store_in_sandbox: bool = False
    store_problem: str = ""
    opaque_store: bool = False
    stray_updates: frozenset[StrayUpdate] = frozenset()
    usual_notices: frozenset[str] = field(default=frozenset(), name="usual_signals")
    export: Export | None = None


class Header(Struct, frozen=True, kw_only=True):
    """A scenario that ran in a group has a `first_turn` above 1, so that its markers are its own."""

    format: int = FORMAT
    subject: Literal["agent", "client"] = "agent"
    scenario: str
    title: str = ""
    level: Level | None = None
    racy: bool = False
    protocol: int = 1
    transport: TransportName = "stdio"
    model: Literal["scripted", "own"] = "scripted"
    reproduce: str = ""
    facts: AgentFacts = AgentFacts()
    first_turn: int = 1

    @property
    def is_shared(self) -> bool:
        return self.first_turn > 1


class BaseEvent(Struct, frozen=True, kw_only=True, tag_field="event", omit_defaults=True):
    """Something that happened, `t` seconds after the scenario began."""

    t: float = 0.0


class Started(BaseEvent, frozen=True, tag="started"):
    """A process started. If `restored`, another scenario started it, whose conversation or process this one reuses."""

    process: int
    restored: bool = False


class Exited(BaseEvent, frozen=True, tag="exited"):
    process: int
    status: int


class Stderr(BaseEvent, frozen=True, tag="stderr"):
    process: int
    text: str


class Connected(BaseEvent, frozen=True, tag="connected"):
    """A connection opened. `process` is 0 for an agent that the suite did not start."""

    connection: int
    process: int


class Disconnected(BaseEvent, frozen=True, tag="disconnected"):
    """A connection ended. That is `unexpected` if the other side ended it with no fault to cause that."""

    connection: int
    unexpected: bool = False


class Sent(BaseEvent, frozen=True, tag="sent"):
    """A message from the suite to the program under test."""

    connection: int
    message: Json

    @property
    def is_request(self) -> bool:
        return "method" in self.message and "id" in self.message


class Received(BaseEvent, frozen=True, tag="received"):
    """A message from the program under test. Over HTTP it has its `stream`, as protocol/streams.py names them."""

    connection: int
    message: Json
    stream: str = ""


class StreamReopened(BaseEvent, frozen=True, tag="stream-reopened"):
    """The last `status` that a GET of a broken stream got, after `seconds` of asking. It is 0 for no response."""

    stream: str
    status: int
    seconds: float


class OldConnectionTried(BaseEvent, frozen=True, tag="old-connection-tried"):
    """A GET with the id of a connection that had ended. It was `served` if a request on it was then answered."""

    status: int
    served: bool = False


class Garbage(BaseEvent, frozen=True, tag="garbage"):
    connection: int
    reason: str
    excerpt: str


class TurnBegan(BaseEvent, frozen=True, tag="turn-began"):
    """A turn begins with the next prompt. The script has `calls` tool calls for it, and may have a `large` text."""

    turn: int
    calls: int = 0
    large: bool = False


PartKind = Literal["system", "user", "answer", "thought", "call", "result", "image", "link"]


class Part(Struct, frozen=True, array_like=True, omit_defaults=True):
    """One piece of the conversation in a request. A call has its tool's `name`, and its arguments as JSON for text.

    In a history the text is shortened, and `size` is how many characters it had.
    """

    kind: PartKind
    text: str
    call_id: str = ""
    name: str = ""
    size: int = 0


class ModelAsked(BaseEvent, frozen=True, tag="model-asked"):
    """A request to the scripted model.

    A main request has the `reply` of the open `turn` that it asked for. Any other is a side request, and is answered
    with the marker of its `aside`. In the middle of a long run of turns it has no `parts` and no `tool_names`.
    `huge_image` says that it holds the image which the provider refuses.
    """

    dialect: str
    model: str = ""
    turn: int | None = None
    reply: int | None = None
    aside: int | None = None
    tools: int = 0
    offers_test_tool: bool = False
    tool_names: list[str] = []
    parts: list[Part] = []
    unpaired: list[str] = []
    refused: list[str] = []
    huge_image: bool = False
    lone_surrogate: bool = False


class ModelRefused(BaseEvent, frozen=True, tag="model-refused"):
    """The `body` with which the model refused a context as too long, or an image. Its status is 400."""

    body: str


class ModelAnswered(BaseEvent, frozen=True, tag="model-answered"):
    """A reply went out whole. One with no calls is the last of its turn. Its `text` is shortened."""

    turn: int
    reply: int
    calls: list[Label] = []
    text: str = ""


class ToolsOffered(BaseEvent, frozen=True, tag="tools-offered"):
    """The tools in a main request that lacked the test tool, or for `doctor` in one that `has_test_tool`.

    `listed` says if the agent had listed the test tool over MCP.
    """

    schemas: dict[str, Json]
    listed: bool = False
    has_test_tool: bool = False


class StrayRequest(BaseEvent, frozen=True, tag="stray-request"):
    request: str


class ToolEntered(BaseEvent, frozen=True, tag="tool-entered"):
    call: Label


class ToolLeft(BaseEvent, frozen=True, tag="tool-left"):
    """The tool ended. The `text` of its result is shortened."""

    call: Label
    outcome: Literal["ok", "fail", "abandoned"]
    text: str = ""


class TerminalExited(BaseEvent, frozen=True, tag="terminal-exited"):
    """The command in one of the suite's terminals ended or was killed. The `output` that it kept is shortened."""

    connection: int
    terminal: str
    output: str = ""


class Change(Struct, frozen=True):
    """One record, before and after a store fault. What the agent still owes follows from it."""

    path: str  # from the root of the sandbox
    shape: Shape
    where: str  # such as "line 7", "table part, row 12" or "messages[3]"
    action: str
    held: list[Label]  # every message with a marker in the record as it was
    before: str  # a short stretch around the first difference
    after: str


class Fault(BaseEvent, frozen=True, tag="fault"):
    """Something that the suite did on purpose. A store fault lists what it really changed.

    One that damages whole files says `of` which part, and of which `session`. One that damages or tears a record
    says `how`.
    """

    kind: FaultKind
    changes: list[Change] = []
    of: FilePart | None = None
    session: str = ""
    how: DamageKind | TearKind | None = None


class Narrowed(BaseEvent, frozen=True, tag="narrowed"):
    """The breaches, as (rule, kind), that damaged metadata caused. Unless one file did so `alone`, it takes several."""

    breaches: list[tuple[str, str]]
    alone: bool


class Measured(BaseEvent, frozen=True, tag="measured"):
    """How long the last recovery took, and the most memory that the agent's processes held meanwhile, if known."""

    seconds: float
    peak_bytes: int | None = None

    @property
    def text(self) -> str:
        memory = "" if self.peak_bytes is None else f", with at most {self.peak_bytes / 1e6:,.0f} MB of memory in use"
        return f"The load took {self.seconds:.1f} s{memory}."


class StoreSeen(BaseEvent, frozen=True, tag="store-seen"):
    """Something in the store that explains what became of the messages of these turns."""

    text: str
    turns: list[int]


class StoreRead(BaseEvent, frozen=True, tag="store-read"):
    """The files of the store: when the agent has ended, after a fault in them, and ahead of a full disk."""

    files: list[StoredFile]


class StoreChanged(BaseEvent, frozen=True, tag="store-changed"):
    """What a full disk did to the store, or what the agent then wrote where the last fault was."""

    stored: StoredBytes


class ExportTested(BaseEvent, frozen=True, tag="export-tested"):
    """The end of the preflight's test of a profile's [store]. With a `problem`, its records cannot be damaged."""

    export: Export | None = None
    problem: str = ""


class WriteRefused(BaseEvent, frozen=True, tag="write-refused"):
    """The program tried to change `paths` outside the sandbox. One is empty if it is not known.

    It `said` so in an error or as it died. Apart from those, it was refused `compiled` writes of Python's bytecode.
    """

    paths: list[str]
    said: str = ""
    compiled: int = 0

    def describe(self) -> str:
        named = [excerpt(path) for path in self.paths if path]
        where = f": {listed(named)}" if named else ""
        said = f"\nIt said: {self.said}" if self.said else ""
        advice = "Have it write under HOME or TMPDIR. Or, if it may change all in that folder, add --writable DIR."
        return f"A write outside the sandbox was refused{where}. {advice}{said}"


class TimedOut(BaseEvent, frozen=True, tag="timed-out"):
    connection: int
    waiting_for: str
    seconds: float


class Control(BaseEvent, frozen=True, tag="control"):
    """How a turn went when the same conversation ran with no fault. Unless it was `answered` it proves nothing.

    It is `summarised` if a summary stood in its first request. In format 1, `context` has the markers of that request,
    and there are no `requests`.
    """

    turn: int
    answered: bool
    tools_ran: bool
    problem: str = ""
    session: str = ""
    asked_permission: bool = False
    summarised: bool = False
    requests: list[ModelAsked] = []
    context: list[str] = []


class PreviousBreach(BaseEvent, frozen=True, tag="previous-breach"):
    """A rule that the previous release broke in these turns, when it loaded what it had stored itself."""

    rule: str
    kind: str
    turns: list[int]


class FirstAttempt(BaseEvent, frozen=True, tag="first-attempt"):
    """An earlier run of the scenario, in which something timed out."""

    events: list[Event]


class Remark(BaseEvent, frozen=True, tag="remark"):
    """Something that limits what a pass means."""

    text: str


class Abandoned(BaseEvent, frozen=True, tag="abandoned"):
    """The scenario does not apply, or could not be carried out."""

    status: Literal["skipped", "inconclusive"]
    reason: str
    culprit: Culprit | None = None


Event = (
    Started
    | Exited
    | Stderr
    | Connected
    | Disconnected
    | Sent
    | Received
    | StreamReopened
    | OldConnectionTried
    | Garbage
    | TurnBegan
    | ModelAsked
    | ModelRefused
    | ModelAnswered
    | ToolsOffered
    | StrayRequest
    | ToolEntered
    | ToolLeft
    | TerminalExited
    | Fault
    | Narrowed
    | Measured
    | StoreSeen
    | StoreRead
    | StoreChanged
    | ExportTested
    | WriteRefused
    | TimedOut
    | Control
    | PreviousBreach
    | FirstAttempt
    | Remark
    | Abandoned
)
# What a fault at "event" counts.
OBSERVABLE = (Received, ModelAsked, ModelAnswered, ToolEntered, ToolLeft)


def first_timeout(events: list[Event]) -> TimedOut | None:
    return next((event for event in events if isinstance(event, TimedOut)), None)


def refusal_in(events: list[Event]) -> WriteRefused | None:
    return next((event for event in events if isinstance(event, WriteRefused) and event.paths), None)


def before_last_request(events: list[Event]) -> list[Event]:
    """The events ahead of the suite's last request. No rule may judge a request that was cut short."""
    requests = (at for at, event in enumerate(events) if isinstance(event, Sent) and event.is_request)
    return events[: max(requests, default=len(events))]


class History(Struct, frozen=True):
    """A history. One from a file may be `cut_short`, or have the run's `result`, if masking would change that."""

    header: Header
    events: list[Event]
    cut_short: bool = False
    result: Json | None = None

    @property
    def starts(self) -> int:
        """How often the program was started, not counting the starts of other scenarios."""
        return sum(isinstance(event, Started) and not event.restored for event in self.events)
