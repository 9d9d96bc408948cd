"""The list of bugs names only what exists, and the committed page follows it."""

import re
import shlex
import tomllib

import pytest

from acp_recovery.config.profile import load_profile
from acp_recovery.rules.judge import ALL_RULES
from known_bugs.data import FOLDER, ROOT, read_data, scenarios_by_release

DATA = read_data()
PLAN = scenarios_by_release(DATA.entries)
PAGE = ROOT / "reports/known-bugs.md"
SCENARIOS = {path.stem: path.parent.name for path in (ROOT / "scenarios").glob("*/*.toml")}


def test_no_report_is_listed_twice():
    reports = [entry.report for entry in DATA.entries]
    assert len(set(reports)) == len(reports)
    assert [each for each in reports if not re.fullmatch(r"[\w.-]+/[\w.-]+/(issues|pull)/\d+", each)] == []


def test_no_finding_counts_for_two_bugs():
    findings = [(release, bug.scenario, bug.rule) for bug in DATA.bugs for release in bug.found_in]
    assert len(set(findings)) == len(findings)


@pytest.mark.parametrize("bug", DATA.bugs, ids=lambda bug: bug.name)
def test_a_bug_says_what_to_expect(bug):
    assert bug.rule in ALL_RULES
    assert bug.found_in
    assert bug.fixed_in not in bug.found_in
    assert not any(re.search(pattern, "") for pattern in (bug.symptom, *bug.evidence))


@pytest.mark.parametrize("miss", DATA.misses, ids=lambda miss: miss.name)
def test_a_miss_says_why_and_what_to_expect(miss):
    assert miss.note
    if miss.release:
        assert (miss.rule in ALL_RULES) != bool(miss.problem)
    else:
        assert (miss.scenario, miss.rule, miss.problem) == ("", "", "")


@pytest.mark.parametrize("release", PLAN)
def test_the_scenarios_of_a_release_are_for_its_kind(release):
    is_client = DATA.arguments(release, [])[0] == "client"
    assert {SCENARIOS[scenario] == "client" for scenario in PLAN[release]} == {is_client}


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*/*.toml")), ids=lambda file: file.stem)
def test_a_profile_is_used_and_pins_the_version_in_its_name(file):
    assert file.stem in PLAN
    install = tomllib.loads(file.read_text())["install"]
    product = next(each for each in install.get("npm", []) + install.get("pip", []) if not each.startswith("node@"))
    assert re.split("@|==", product)[-1] in file.stem.split("-")


@pytest.mark.parametrize("file", sorted(FOLDER.glob("profiles/*.toml")), ids=lambda file: file.stem)
def test_a_profile_loads(file):
    assert load_profile(str(file)).command


def test_options_are_for_releases_that_run():
    assert DATA.options.keys() <= PLAN.keys()


def test_the_page_has_each_report_and_each_command():
    page = PAGE.read_text(encoding="utf-8")
    assert set(re.findall(r"\((https://\S+)\)", page)) == {entry.url for entry in DATA.entries}
    printed = {tuple(shlex.split(line)[1:]) for line in page.splitlines() if line.startswith("acp-recovery ")}
    assert printed == {tuple(DATA.arguments(release, [bug.scenario])) for bug in DATA.bugs for release in bug.releases}
