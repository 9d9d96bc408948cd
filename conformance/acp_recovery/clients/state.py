"""What the faulty agent keeps from one connection to the next: its sessions, and the faults that are waiting."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import count

from acp_recovery.clients.padding import padding
from acp_recovery.clients.settings import Settings
from acp_recovery.faults import RequestKind, fault_in
from acp_recovery.history import events as ev
from acp_recovery.history.recorder import Recorder
from acp_recovery.protocol.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, NOT_FOUND, RpcError
from acp_recovery.protocol.updates import Role
from acp_recovery.scenario.client_steps import ClientScenario, ClientTurn, Fault
from acp_recovery.scenario.markers import Label, labels_in


@dataclass
class Message:
    """A message. An answer may follow a finished tool call, which has the id `call`."""

    role: Role
    id: str
    text: str
    call: str | None = None


@dataclass
class Session:
    """A session. `keys` has the message of each idempotency key, and `unanswered` those whose turn was cut short."""

    id: str
    messages: list[Message] = field(default_factory=list)
    keys: dict[str, Message] = field(default_factory=dict)
    unanswered: set[str] = field(default_factory=set)
    settings: Settings = field(default_factory=Settings)

    def add(self, role: Role, text: str) -> Message:
        self.messages.append(Message(role, f"message-{len(self.messages) + 1}", text))
        return self.messages[-1]


class FaultyAgentState:
    """The agent's state. `turn` and `step` describe the current turn, and `patience` is how long the client waits."""

    def __init__(self, scenario: ClientScenario, recorder: Recorder, patience: float) -> None:
        self.scenario, self.recorder, self.patience = scenario, recorder, patience
        self.turn, self.step = 0, ClientTurn()
        self.sessions: dict[str, Session] = {}
        self.miss_code = NOT_FOUND
        self.waiting: list[Fault] = []
        self.lasting: list[Fault] = []
        self._numbers, self._calls = count(1), count(1)
        self._answers: Counter[int] = Counter()

    def create(self) -> Session:
        session = Session(f"session-{next(self._numbers)}")
        self.sessions[session.id] = session
        return session

    def new_call(self) -> str:
        return f"call-{next(self._calls)}"

    def find(self, session_id: str) -> Session:
        if session_id in self.sessions:
            return self.sessions[session_id]
        cause = f"Session not found: {session_id}"
        if self.miss_code == INTERNAL_ERROR:
            # As the SDKs report an exception of the agent's.
            raise RpcError(INTERNAL_ERROR, "Internal error", {"details": cause})
        if self.miss_code == INVALID_PARAMS:
            # Agents word a miss in many ways, so a client must not depend on one phrase.
            raise RpcError(INVALID_PARAMS, "Invalid params", {"message": f'Session "{session_id}" not found'})
        raise RpcError(self.miss_code, cause, {"sessionId": session_id})

    def take_fault(self, *targets: RequestKind) -> Fault | None:
        """The fault that lands on this request, if any."""
        fault = next((fault for fault in [*self.lasting, *self.waiting] if fault.on in targets), None)
        if fault is None:
            return None
        if fault not in self.lasting:
            self.waiting.remove(fault)
            self.lasting += [fault] if fault.lasting else []
        self.recorder.add(ev.Fault, kind=fault_in(fault.effect, fault.on))
        return fault

    def is_seed(self, prompt: str) -> bool:
        return any(label.turn < self.turn for label in labels_in(prompt))

    def answer_to(self, prompt: str, extra: int = 0) -> str:
        """The answer. It has no marker if the prompt lacks the current message, as a seed sent ahead does."""
        if Label("user", self.turn) not in labels_in(prompt):
            return "Noted, with thanks."
        self._answers[self.turn] += 1
        label = Label("answer", self.turn, self._answers[self.turn] - 1)
        return label.wrap(f"That is done. {padding(self.step.size + extra)}".rstrip())
