"""Pairing by id, for providers that want the results right after the calls."""

from collections import Counter
from collections.abc import Iterator

from acp_recovery.model.exchange import Refusal


def unpaired(where: str, calls: list[str], results: list[str]) -> Iterator[Refusal]:
    """Compares the ids of one message's calls with those of the results that directly follow it."""
    if calls == results:
        return
    asked, answered = Counter(calls), Counter(results)
    for call_id in asked:
        if call_id not in answered:
            yield Refusal(f"{where}: tool call '{call_id}' has no result immediately after it.", pairing=True)
    for call_id, count in answered.items():
        if call_id not in asked:
            yield Refusal(f"{where}: tool result '{call_id}' has no call immediately before it.", pairing=True)
        elif count > asked[call_id]:
            yield Refusal(f"{where}: tool call '{call_id}' has {count} results.", pairing=True)
