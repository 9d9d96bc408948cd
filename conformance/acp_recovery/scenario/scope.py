"""What generated scenarios may hold, so that none is made which the agent would have to skip."""

from dataclasses import dataclass
from typing import get_args

from acp_recovery.faults import TRANSPORT_FAULTS, Interruption, TransportName, transports_with
from acp_recovery.scenario import steps
from acp_recovery.scenario.steps import DamageFiles, Recover, Stop, Turn

ONE_TOOL: tuple[tuple[steps.ToolOutcome, ...], ...] = (("ok",),)

# Each feature, with a step that needs it and as little else as can be.
FEATURES: dict[str, steps.Action] = {
    **{fault: Stop(by=fault) for fault in get_args(Interruption)},
    "script": Turn(answer="Texts and sizes of the suite's choosing."),
    "tools": Turn(tools=ONE_TOOL, at="tool-running", by="cancel"),
    "model-asked": Turn(at="model-asked", by="cancel"),
    "mid-stream": Turn(at="mid-stream", by="cancel"),
    "permission": Turn(tools=ONE_TOOL, at="permission", by="cancel"),
    "tool-start": Turn(tools=ONE_TOOL, at="tool-start", by="cancel"),
    "tool-running": Turn(tools=ONE_TOOL, at="tool-running", by="cancel"),
    "event": Turn(at="event", by="drop"),
    "disk-full": Turn(disk_full=True),
    "resume": Recover(replay=False),
    "disturbed-replay": Recover(slow_reader=True),
    "elsewhere": Recover(elsewhere=True),
    "second-owner": Recover(second_owner=True),
    "configure": steps.Configure(),
    "compact": steps.Compact(),
    "retry": steps.Retry(),
    "http-lose-202": Turn(at="model-asked", by="http-lose-202"),
    "damage": steps.Damage(kind="removed", turn=1),
    "tear": steps.Tear(),
    "bad-reply": Turn(at="model-asked", by="empty-answer"),
    "context-too-long": Turn(at="model-asked", by="context-too-long"),
    "deny": Turn(tools=ONE_TOOL, at="permission", by="deny"),
    "huge-image": Turn(attach=("huge-image",)),
    "subagent": Turn(tools=ONE_TOOL, subagent=True),
    "plan": Turn(plan=True),
    "trailing-slash": Recover(cwd="trailing-slash"),
    "another-folder": Recover(cwd="another"),
    "moved": Recover(cwd="moved"),
    "other-server": Recover(other_server=True),
    "same-minute": Recover(same_minute=True),
    "clear": steps.Clear(),
    "list": steps.ListSessions(),
    "close": steps.Close(),
    "delete": steps.Delete(),
    "fork": steps.Fork(),
    "transcript": DamageFiles(of="transcript", kind="emptied"),
    "header": DamageFiles(of="header", kind="cut-short"),
    "metadata": DamageFiles(kind="gone"),
    # A database can be removed but not torn, and a file that is written once is never stale.
    "torn-metadata": DamageFiles(kind="emptied"),
    "stale-metadata": DamageFiles(kind="stale"),
}
# The features that go when another is left out.
_NEEDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((*steps.TOOL_POINTS, "other-server"), ("tools",)),
    **dict.fromkeys(("bad-reply", "context-too-long", "http-lose-202"), ("script", "model-asked")),
    **dict.fromkeys(("huge-image", "plan", "clear"), ("script",)),
    **dict.fromkeys(("transcript", "header", "metadata"), ("damage",)),
    **dict.fromkeys(("torn-metadata", "stale-metadata"), ("metadata",)),
    "deny": ("permission",),
    "subagent": ("script", "tools"),
}


@dataclass(frozen=True)
class Scope:
    """What to generate. It leaves out the FEATURES in `without`, and those that the transport or version lacks."""

    transport: TransportName = "stdio"
    protocol: int = 1
    without: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if self.transport not in TRANSPORT_FAULTS or self.protocol not in (1, 2):
            raise ValueError(f"The transport is one of {', '.join(TRANSPORT_FAULTS)}, and the protocol is 1 or 2.")
        if unknown := sorted(set(self.without) - FEATURES.keys()):
            raise ValueError(f'"{unknown[0]}" is not a feature. Choose from: {", ".join(FEATURES)}.')

    def has(self, feature: str) -> bool:
        of_other_transport = transports_with(feature) and feature not in TRANSPORT_FAULTS[self.transport]
        if not all(map(self.has, _NEEDS.get(feature, ()))):
            return False
        needs_keys = feature in ("retry", "http-lose-202")
        return not (feature in self.without or of_other_transport or (needs_keys and self.protocol < 2))


USUAL = Scope()
