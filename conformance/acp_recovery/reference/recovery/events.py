"""What a replay gives its host: entries that are safe to publish, and what became of the rest."""

from msgspec import Struct

from acp_recovery.reference.recovery.entries import Entry, Loss, ToolCall


class Abandoned(Struct, frozen=True):
    """A published call whose result is lost or never came. Whether the tool did its work is unknown."""

    call: ToolCall


class Running(Struct, frozen=True):
    """A published call that the host says it is still running. The host must send its end."""

    call: ToolCall


class Report(Struct, frozen=True):
    """What was lost, as the last event of a replay that lost any. `losses` holds the first of the `lost` entries."""

    replayed: int
    lost: int
    losses: tuple[Loss, ...]
    images_lost: bool


Event = Entry | Abandoned | Running | Report
