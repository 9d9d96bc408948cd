"""The parts of ACP that several rules cite, and the scenarios to which a MUST of ACP applies."""

from acp_recovery.rules.rule import SpecScope

LOADING = 'v1 Session Setup, "Loading a Session"'
RESUMING = 'v2 Session Setup, "Resuming Sessions"'

RESTART_IN_V1 = SpecScope(
    lambda header: header.level == "restart" and header.protocol == 1,
    "at level restart in v1: ACP says nothing of crashes or damage, and v2 asks only for what was retained.",
)
IN_V2 = SpecScope(lambda header: header.protocol > 1, "in v2.")
