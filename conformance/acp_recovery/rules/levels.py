"""What each level needs beyond scenarios that do not fail, so that neither a skip nor an excuse can earn one."""

from collections.abc import Collection

from acp_recovery.scenario.steps import Level

# A defect that shows in one of these shows wherever an agent is restarted, or killed.
PLAIN_RESTART, PLAIN_KILL = "restart-clean", "kill-after-turn"
# One scenario of each group must have passed.
CORE_SCENARIOS: dict[Level, list[tuple[str, ...]]] = {
    "restart": [(PLAIN_RESTART,)],
    "crash": [(PLAIN_KILL,), ("kill-during-tool",)],
    "damage": [("body-missing", "body-truncated")],
}
_CORE_RULES = ("load-succeeds", "replay-whole", "session-continues", "context-whole")
_MORE_RULES = {"kill-during-tool": ("no-rerun", "context-paired")}


def is_core(scenario: str) -> bool:
    return any(scenario in group for groups in CORE_SCENARIOS.values() for group in groups)


def rules_not_shown(scenario: str, held: Collection[str], *, replayed: bool) -> list[str]:
    """The rules that must hold at least once in this scenario for it to pass, and never did."""
    if not is_core(scenario):
        return []
    needed = (*_CORE_RULES, *_MORE_RULES.get(scenario, ()))
    return [rule for rule in needed if rule not in held and (replayed or rule != "replay-whole")]
