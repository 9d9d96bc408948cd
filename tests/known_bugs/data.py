"""Read fixtures/known-bugs/bugs.toml: the reported bugs, and what the suite is expected to make of each."""

import tomllib
from pathlib import Path

import msgspec

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "fixtures/known-bugs"


class Entry(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    product: str
    report: str
    summary: str
    note: str = ""

    @property
    def url(self):
        return f"https://github.com/{self.report}"

    @property
    def name(self):
        """The short form of the report, such as "opencode#4870"."""
        _, repository, _, number = self.report.split("/")
        return f"{repository}#{number}"


class Bug(Entry, frozen=True, kw_only=True):
    scenario: str
    rule: str
    symptom: str
    evidence: tuple[str, ...] = ()
    found_in: tuple[str, ...]
    fixed_in: str = ""

    @property
    def releases(self):
        return (*self.found_in, self.fixed_in) if self.fixed_in else self.found_in


class Miss(Entry, frozen=True, kw_only=True):
    release: str = ""
    scenario: str = ""
    rule: str = ""
    problem: str = ""

    @property
    def releases(self):
        return (self.release,) if self.release else ()


class Data(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    bugs: tuple[Bug, ...] = msgspec.field(name="bug", default=())
    misses: tuple[Miss, ...] = msgspec.field(name="miss", default=())
    options: dict[str, list[str]] = {}

    @property
    def entries(self):
        return (*self.bugs, *self.misses)

    def arguments(self, release, scenarios):
        """The arguments of acp-recovery, from the root of a clone."""
        selection = [word for scenario in scenarios for word in ("--scenario", scenario)]
        return [*_subject(release), "--install", *self.options.get(release, []), *selection]


def read_data():
    return msgspec.convert(tomllib.loads((FOLDER / "bugs.toml").read_text(encoding="utf-8")), Data)


def scenarios_by_release(entries):
    """What to run, so that each release runs once and no scenario twice."""
    plan = {}
    for entry in entries:
        for release in entry.releases:
            plan.setdefault(release, set()).add(entry.scenario)
    return {release: sorted(scenarios) for release, scenarios in plan.items()}


def _subject(release):
    for folder, words in [("profiles", ["run", "--agent"]), ("clients", ["client", "--client"])]:
        if (own := FOLDER / folder / f"{release}.toml").is_file():
            return [*words, own.relative_to(ROOT).as_posix()]
        if (ROOT / "fixtures" / folder / f"{release}.toml").is_file():
            return [*words, release]
    raise LookupError(f"No profile or driver is named {release}.")
