"""The steps of a scenario for a client."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from acp_recovery.faults import NO_CLIENTS_OVER_HTTP, Effect, RequestFault, RequestKind, TransportName, fault_in
from acp_recovery.protocol.jsonrpc import INTERNAL_ERROR
from acp_recovery.scenario.steps import BaseStep

MAX_TURNS = 200

SettingName = Literal["mode", "model"]


class ClientTurn(BaseStep, frozen=True, tag="turn"):
    """A message and its answer, each padded by `size` characters. `backlog` more messages are already waiting.

    With `forge` the message repeats the framing of the client's last seed. With `tool` the agent runs a tool first.
    """

    repeat: Annotated[int, Meta(ge=1)] = 1
    size: Annotated[int, Meta(ge=0, le=65_536)] = 0
    backlog: Annotated[int, Meta(ge=0, le=20)] = 0
    forge: bool = False
    tool: bool = False


class Choose(BaseStep, frozen=True, tag="choose"):
    """The user chooses another mode and another model, or the one of the two that the client can choose."""


class Restart(BaseStep, frozen=True, tag="restart"):
    """The client is closed and opened again."""


class Kill(BaseStep, frozen=True, tag="kill"):
    """The idle agent dies, or its WebSocket is dropped."""


class Forget(BaseStep, frozen=True, tag="forget"):
    """The agent loses every session."""


class Fault(BaseStep, frozen=True, tag="fault"):
    """A fault for the next request that it is `on`. A `lasting` one repeats for such requests until the turn ends."""

    on: RequestKind
    effect: Effect
    code: Annotated[int, Meta(ge=-(2**31), lt=2**31)] = INTERNAL_ERROR
    lasting: bool = False

    def __post_init__(self) -> None:
        effects = [effect for effect in get_args(Effect) if fault_in(effect, self.on) in get_args(RequestFault)]
        if self.effect not in effects:
            raise ValueError(f'a {self.on} cannot suffer "{self.effect}". Choose from: {", ".join(effects)}.')


class Provoke(BaseStep, frozen=True, tag="provoke"):
    """Plays turns until every waiting fault has landed."""


class Verify(BaseStep, frozen=True, tag="verify"):
    """Does what `provoke` does, then plays turns until the conversation is seen to go on."""


class RequireSeed(BaseStep, frozen=True, tag="require-seed"):
    """The rest is skipped unless the client has seeded a session."""


Step = ClientTurn | Choose | Restart | Kill | Forget | Fault | Provoke | Verify | RequireSeed


class ClientScenario(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A scenario for a client. `offers` is what the faulty agent advertises in v1. In v2 it always offers resume.

    Without `message_ids` its v1 updates have none. Without `reloads` it refuses to restore a session that is open.
    """

    id: str = ""
    title: str = ""
    protocol: Literal[1, 2] = 1
    transport: TransportName = "stdio"
    offers: frozenset[Literal["load", "resume"]] = frozenset({"load", "resume"})
    message_ids: bool = True
    reloads: bool = True
    step: Annotated[tuple[Step, ...], Meta(min_length=1, max_length=100)]

    def __post_init__(self) -> None:
        if sum(step.repeat for step in self.step if isinstance(step, ClientTurn)) > MAX_TURNS:
            raise ValueError(f"a client scenario may have up to {MAX_TURNS} turns.")
        if self.protocol > 1 and not self.message_ids:
            raise ValueError("in v2 every message has an id.")
        if self.transport == "http":
            raise ValueError(NO_CLIENTS_OVER_HTTP)
        if self.transport != "stdio" and any(fault.effect == "late" for fault in self.faults):
            raise ValueError(
                '"late" needs stdio, where the history can reach the client in one write with the response.'
            )
        if not self.chooses and any(fault.on == "setting" for fault in self.faults):
            raise ValueError('a fault on a setting needs a "choose" step.')

    @property
    def chooses(self) -> bool:
        return any(isinstance(step, Choose) for step in self.step)

    @property
    def faults(self) -> list[Fault]:
        return [step for step in self.step if isinstance(step, Fault)]
