"""Replay a stored conversation so that one bad entry never fails the load. Nothing here does I/O."""

from acp_recovery.reference.recovery.context import model_form, rebuild_context
from acp_recovery.reference.recovery.drivers import walk, walk_async
from acp_recovery.reference.recovery.entries import Entry, Loss, Reason, ToolCall, decide
from acp_recovery.reference.recovery.events import Abandoned, Event, Report, Running
from acp_recovery.reference.recovery.paging import ListSource
from acp_recovery.reference.recovery.render import render
from acp_recovery.reference.recovery.replay import Replay
from acp_recovery.reference.recovery.source import AsyncSource, Chunk, Page, Source

__all__ = [
    "Abandoned",
    "AsyncSource",
    "Chunk",
    "Entry",
    "Event",
    "ListSource",
    "Loss",
    "Page",
    "Reason",
    "Replay",
    "Report",
    "Running",
    "Source",
    "ToolCall",
    "decide",
    "model_form",
    "rebuild_context",
    "render",
    "walk",
    "walk_async",
]
