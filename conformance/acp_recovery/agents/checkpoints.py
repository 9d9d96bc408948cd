"""Conversations that were built once, kept as copies of the sandbox. Starting the agent is most of what a run costs."""

import copy
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from acp_recovery.agents.runner import Progress
from acp_recovery.config.target import Target
from acp_recovery.history.events import Event, Started
from acp_recovery.history.recorder import Recorder
from acp_recovery.isolation.sandbox import Sandbox, remove_tree
from acp_recovery.scenario import steps

_MOST_KEPT = 6
_MOST_TEXT_BYTES = 1024 * 1024


@dataclass(frozen=True)
class _Checkpoint:
    folder: Path
    progress: Progress
    events: list[Event]


def can_be_copied(target: Target) -> bool:
    """Whether a copy of the sandbox may hold all of the agent's state. It lacks what a service has."""
    return not (target.services or target.store)


def opening(actions: Sequence[steps.Action]) -> int:
    """How many of the first actions scenarios can share: plain turns, and the stop that ends their process."""
    for index, action in enumerate(actions):
        if isinstance(action, steps.Stop) and action.by in ("close", "kill"):
            later = {type(later) for later in actions[index:]}
            timed = any(isinstance(later, steps.Recover) and later.same_minute for later in actions)
            return 0 if timed or later & {steps.Retry, steps.Upgrade} else index + 1
        if not isinstance(action, steps.Turn) or action.at or action.largest * action.repeat > _MOST_TEXT_BYTES:
            break
    return 0


class Checkpoints:
    def __init__(self, sandbox: Sandbox, folder: Path) -> None:
        self._sandbox, self._folder = sandbox, folder
        self._kept: dict[Hashable, _Checkpoint] = {}
        self._numbers = count()

    def save(self, key: Hashable, progress: Progress, events: Sequence[Event]) -> None:
        folder = self._folder / f"copy-{next(self._numbers)}"
        try:
            self._sandbox.save(folder)
        except OSError:
            remove_tree(folder)
            return
        restored = [replace(event, restored=True) if isinstance(event, Started) else event for event in events]
        self._kept[key] = _Checkpoint(folder, copy.deepcopy(progress), restored)
        if len(self._kept) > _MOST_KEPT:
            remove_tree(self._kept.pop(next(iter(self._kept))).folder)

    def restore(self, key: Hashable, recorder: Recorder) -> Progress | None:
        """Put the sandbox and the history back as they were saved under this key, if they were."""
        if key not in self._kept:
            return None
        checkpoint = self._kept[key] = self._kept.pop(key)
        self._sandbox.restore(checkpoint.folder)
        recorder.continue_from(checkpoint.events)
        return copy.deepcopy(checkpoint.progress)
