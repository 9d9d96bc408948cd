"""The shards of a run as one report. A set that is not exactly one whole run is never a pass, and certifies nothing."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from acp_recovery.report.model import Report
from acp_recovery.report.verdict import conclude
from acp_recovery.results import Result

_ALIKE = ("kind", "command", "packages", "protocol", "transport", "model", "level", "seed", "partial", "planned")


def merge(shards: Sequence[Report]) -> Report:
    first = shards[0]
    problems = list(_problems(shards))
    found: dict[str, Result] = {}
    for result in (result for shard in shards for result in shard.results):
        if result.scenario not in found or (result.status == "failed" and not result.accepted):
            found[result.scenario] = result
    absent = [name for name in first.run.planned if name not in found]
    if absent and not problems:
        problems.append(f"No shard ran {', '.join(absent)}.")
    for name in absent:
        found[name] = Result(scenario=name, status="inconclusive", reason="No shard ran it.", unjudged=True)
    run = replace(
        first.run,
        shard=None,
        out="",
        isolation=" / ".join(dict.fromkeys(shard.run.isolation for shard in shards)),
        limits=list(dict.fromkeys(limit for shard in shards for limit in shard.run.limits)),
        started=min(shard.run.started for shard in shards),
        seconds=round(sum(shard.run.seconds for shard in shards), 2),
    )
    report = conclude(
        first.agent,
        run,
        [found[name] for name in dict.fromkeys([*run.planned, *found])],
        problem="\n".join(problems),
        drift=list(dict.fromkeys(drift for shard in shards for drift in shard.drift)),
    )
    return replace(report, agent_starts=sum(shard.agent_starts for shard in shards))


def _problems(shards: Sequence[Report]) -> Iterator[str]:
    places = Counter(shard.run.shard or (1, 1) for shard in shards)
    total = max(count for _, count in places)
    if differing := [name for name in _identity(shards[0]) if len({repr(_identity(s)[name]) for s in shards}) > 1]:
        yield f"These shards are not of one run: they differ in {', '.join(differing)}."
    elif missing := [f"{index}/{total}" for index in range(1, min(total, 9999) + 1) if (index, total) not in places]:
        yield f"Shard {', '.join(missing)} is missing."
    for (index, count), times in sorted(places.items()):
        if times > 1:
            yield f"Shard {index}/{count} was given {times} times."
    yield from dict.fromkeys(shard.problem for shard in shards if shard.problem)


def _identity(shard: Report) -> dict[str, object]:
    return {
        "agent": shard.agent,
        "number of shards": shard.run.shard and shard.run.shard[1],
        "release of acp-recovery": shard.run.versions.get("acp-recovery"),
        "baseline": shard.run.baseline,
        **{name: getattr(shard.run, name) for name in _ALIKE},
    }
