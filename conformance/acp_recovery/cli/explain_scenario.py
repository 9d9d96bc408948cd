"""The parts of `acp-recovery explain SCENARIO`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from acp_recovery.agents.applicability import needs_of
from acp_recovery.config.client_profile import ClientProfile
from acp_recovery.config.options import Config
from acp_recovery.errors import UsageError
from acp_recovery.rules.levels import CORE_SCENARIOS, rules_not_shown
from acp_recovery.scenario.catalogue import AnyScenario, catalogue, load_client_scenario, load_scenario
from acp_recovery.scenario.client_sentences import describe_agent, describe_client_steps
from acp_recovery.scenario.client_steps import ClientScenario, RequireSeed
from acp_recovery.scenario.sentences import IMPLIED, describe_steps
from acp_recovery.scenario.steps import Scenario
from acp_recovery.text import excerpt

# A heading and its paragraphs. Each paragraph has a prefix, such as its number.
type Section = tuple[str, list[tuple[str, str]]]


def scenarios_in(path: Path) -> list[AnyScenario]:
    """The file as `run` reads it and as `client` does. A file does not say which it is for, and may suit both."""
    found: list[AnyScenario] = []
    errors: list[str] = []
    for load in (load_scenario, load_client_scenario):
        try:
            found.append(load(path))
        except UsageError as error:
            errors.append(str(error))
    if not found:
        for_agent, for_client = errors
        raise UsageError(for_agent + f"\nAs a scenario for a client: {for_client}" * (for_client != for_agent))
    return found


def heading_of(scenario: AnyScenario) -> str:
    kind = f"level {scenario.level}" if isinstance(scenario, Scenario) else "for a client"
    return f"{scenario.id} ({kind})" + (f": {excerpt(scenario.title)}" if scenario.title else "")


def sections_of(scenario: AnyScenario) -> Iterator[Section]:
    if isinstance(scenario, ClientScenario):
        yield "Agent", [("", describe_agent(scenario))]
        yield "Steps", _numbered(describe_client_steps(scenario))
        yield "Needs", _items(_features(scenario))
        return
    racy = "Timing decides what the agent can know of the turn in flight, so findings about that turn are warnings."
    yield "Steps", [*_numbered(describe_steps(scenario)), ("", IMPLIED), *[("", racy)] * scenario.racy]
    yield "Needs", _items(need.what for need in needs_of(scenario))
    yield "Core", [("", _core(scenario))]


def command_for(scenario: AnyScenario, selector: str) -> str:
    if isinstance(scenario, ClientScenario):
        return Config(kind="client", client="CLIENT").command_for(selector)
    options = {name: value for need in needs_of(scenario) for name, value in need.options.items()}
    return Config.of({"command": ["YOUR_AGENT"], **options}).command_for(selector)


def _numbered(texts: Iterable[str]) -> list[tuple[str, str]]:
    return [(f"{number}. ", text) for number, text in enumerate(texts, 1)]


def _items(needs: Iterable[str]) -> list[tuple[str, str]]:
    return [("- ", need) for need in dict.fromkeys(needs)] or [("", "Nothing more than any scenario does.")]


def _features(scenario: ClientScenario) -> Iterator[str]:
    """What a client with no features lacks. Those that one feature makes up for are alternatives."""
    bare = ClientProfile(command=("",), features=frozenset())
    lacking = bare.lacks(scenario)
    for name in lacking:
        left = replace(bare, features=frozenset({name})).lacks(scenario)
        yield f"{' or '.join(each for each in lacking if each == name or each not in left)} in the driver's features"
    if RequireSeed() in scenario.step or any(fault.on == "seed" for fault in scenario.faults):
        yield "a client that seeds a new session"


def _core(scenario: Scenario) -> str:
    group = next((group for group in CORE_SCENARIOS[scenario.level] if scenario.id in group), None)
    if group is None or scenario not in catalogue():
        return f"No. It earns no level by itself. Level {scenario.level} needs it to pass, unless it is skipped."
    others = "".join(f" or {other}" for other in group if other != scenario.id)
    *rules, last = rules_not_shown(scenario.id, (), replayed=True)
    return (
        f"Yes. Level {scenario.level} is certified only if this scenario{others} passes. For that, "
        f"{', '.join(rules)} and {last} must really hold in it, though replay-whole only where there is a replay."
    )
