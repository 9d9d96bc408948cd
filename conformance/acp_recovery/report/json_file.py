"""`report.json`."""

import json
import re
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from acp_recovery.errors import UsageError
from acp_recovery.report.model import FORMAT, Report
from acp_recovery.results import Finding, cause_name

NAME = "report.json"
MAX_BYTES = 64 * 2**20

# Release 0.1.0 stored no causes. These remove what differs between its messages for one cause, but keep error codes.
_PARTICULARS = {
    r'(?i)(tool call) "[^"]*"( from turn \d+)?': r"\1",
    r"\b(second |third )?(prompt|answer|thought|tool call|tool result|aside)( \d+)? of turn \d+": "message",
    r"(?<![\w/])(?:/[^\s/\"']+){2,}|(?<![\w-])(?!-\d+\b)(?=[\w-]*\d)[\w-]+": "#",
    r"(the message|turn #)(?:(?:, | and )(?:the message|turn #|# more))+": r"\1",
    r"\bin_progress\b": "pending",
}


def render(report: Report) -> str:
    """The report as JSON. It is ASCII with no `##`, so that it triggers nothing in a terminal or a CI log."""
    text = json.dumps(msgspec.to_builtins(report))
    # Much faster than json's own indenting. It refuses a lone surrogate, as in a file name that is not UTF-8.
    with suppress(msgspec.DecodeError):
        text = msgspec.json.format(text)
    return text.replace("##", r"#\u0023") + "\n"


def read_report(folder: Path) -> Report:
    path = folder / NAME
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is over {MAX_BYTES >> 20} MiB, more than any report.")
        document = json.loads(path.read_bytes())
        if isinstance(document, dict) and isinstance(written := document.get("format"), int) and written > FORMAT:
            raise UsageError(f"{path} has format {written}, from a later release. Upgrade acp-recovery.")
        report = msgspec.convert(document, Report)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Give the folder that was a run's --out.") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UsageError(f"{path} is not a report of acp-recovery: {error}") from None
    for result in report.results:
        result.findings[:] = [each if each.cause else _with_cause(each) for each in result.findings]
    return report


def _with_cause(finding: Finding) -> Finding:
    message = finding.message[:2000]
    for pattern, replacement in _PARTICULARS.items():
        message = re.sub(pattern, replacement, message)
    return replace(finding, cause=cause_name(finding.rule, words=message))
