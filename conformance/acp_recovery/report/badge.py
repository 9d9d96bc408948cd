"""The badge: the certified level, or the verdict where there are no levels. No word of an agent's is in it."""

from acp_recovery.report.model import Report

_COLOURS = {
    "damage": "#1a7f37",
    "crash": "#5a7d0c",
    "restart": "#9a6700",
    "passed": "#1a7f37",
    "failed": "#cf222e",
}
_GREY = "#6e7781"
_LETTER, _MARGIN = 6.5, 12


def render(report: Report) -> str:
    label = "ACP client recovery" if report.run.kind == "client" else "ACP recovery"
    value: str = report.verdict
    if report.run.kind == "run":
        value = "not certified" if report.certified_level == "none" else report.certified_level
    elif value == "passed" and any(result.accepted for result in report.results):
        value = "known findings"
    left, right = (round(len(text) * _LETTER) + _MARGIN for text in (label, value))
    return f"""\
<svg xmlns="http://www.w3.org/2000/svg" width="{left + right}" height="20" role="img" aria-label="{label}: {value}">
<title>{label}: {value}</title>
<clipPath id="round"><rect width="{left + right}" height="20" rx="3"/></clipPath>
<g clip-path="url(#round)">
<rect width="{left}" height="20" fill="#444"/>
<rect x="{left}" width="{right}" height="20" fill="{_COLOURS.get(value, _GREY)}"/>
</g>
<g fill="#fff" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11">
<text x="{_MARGIN // 2}" y="14" textLength="{left - _MARGIN}">{label}</text>
<text x="{left + _MARGIN // 2}" y="14" textLength="{right - _MARGIN}">{value}</text>
</g>
</svg>
"""
