"""JUnit XML. It has a failure or an error exactly when the verdict is no pass, and what is known counts as skipped."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from acp_recovery.report import wording
from acp_recovery.report.causes import causes_of
from acp_recovery.report.model import Report
from acp_recovery.report.terminal import describe_cause, describe_drift, describe_result
from acp_recovery.results import Result
from acp_recovery.text import excerpt, harmless


def render(report: Report) -> str:
    root = Element("testsuites")
    suite = _add(root, "testsuite", name=f"acp-recovery {report.agent}", time=f"{report.run.seconds:.3f}")
    properties = _add(suite, "properties")
    facts = {"Verdict": report.verdict, "Certified level": report.certified_level, **wording.record(report)}
    for name, value in facts.items():
        _add(properties, "property", name=name, value=value)
    for result in report.results:
        _add_result(suite, result)
    for drift in report.drift:
        case = _add(suite, "testcase", classname="acp-recovery.baseline", name=f"{drift.scenario} {drift.rule}".strip())
        _add(case, "failure", describe_drift(drift), type=drift.kind, message=drift.message)
    if report.problem or not any(result.ran for result in report.results):
        problem = report.problem or "Nothing was exercised."
        case = _add(suite, "testcase", classname="acp-recovery", name="run")
        _add(case, "error", problem, type="inconclusive", message=problem)
    for name, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        suite.set(name, str(len(suite.findall(f".//{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_result(suite: Element, result: Result) -> None:
    group = f"acp-recovery.{result.level or 'scenarios'}"
    case = _add(suite, "testcase", classname=group, name=result.scenario, time=f"{result.seconds:.3f}")
    new = [finding for finding in result.errors if finding.known is None]
    if result.accepted and result.unjudged:
        _add(case, "error", result.reason, type="inconclusive", message=result.reason)
    elif result.accepted:
        _add(case, "skipped", describe_result(result), message=f"{result.status}, and known to the baseline")
    elif result.status == "failed":
        rules = ", ".join(finding.rule for finding in new)
        _add(case, "failure", describe_result(result), type=rules, message=new[0].message if new else result.reason)
    elif result.status == "inconclusive":
        _add(case, "error", result.reason, type="inconclusive", message=result.reason)
    elif result.status == "skipped":
        _add(case, "skipped", message=result.reason)
    elif result.findings or result.reason:
        _add(case, "system-out", "\n\n".join([*map(describe_cause, causes_of([result])), result.reason]).strip())


def _add(parent: Element, tag: str, text: str = "", /, **attributes: str) -> Element:
    element = SubElement(parent, tag, {name: harmless(excerpt(value, 1000)) for name, value in attributes.items()})
    element.text = harmless(text) or None
    return element
