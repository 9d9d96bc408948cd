"""Tells a breach that recovery caused from a habit, which the agent also shows in the control."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from acp_recovery.history.agent_view import AgentView
from acp_recovery.history.context import Context
from acp_recovery.history.events import Control, Part
from acp_recovery.history.expected import Request
from acp_recovery.rules.rule import Broken, Excused, Outcome, Unproven

_HABIT = Excused("The agent does the same with no fault.")
TO_FIT = Excused("The agent had a large conversation summarised, and gave the model that summary.")


def unless_habit(view: AgentView, turn: int, breach: Broken, is_habit: Callable[[Control], bool]) -> Iterator[Outcome]:
    """The breach, or its excuse. Without evidence a warning is dropped, and an error is unproven."""
    control = view.controls.get(turn)
    if control is None:
        yield replace(breach, needs_control=True)
    elif control.answered:
        yield _HABIT if is_habit(control) else breach
    elif not breach.only_a_warning:
        failed = f"The control, a run with no fault, gave no answer in turn {turn}, so this may be a habit."
        yield Unproven(f"{breach.message} {failed} {control.problem}".strip())


def control_contexts(request: Request) -> list[Context]:
    """The control's counterpart of a request, and its later requests for as far as the agent's notes reach.

    A note that the agent adds after a load takes room in a window, as later turns do in the control. So does
    what is left of a bad reply, which the control never gets.
    """
    controls, number = request.expected.view.controls, request.turn.number
    if number not in controls:
        return []
    same = _context(controls[number], request.asked.reply)
    ours, before = request.context, request.expected.context
    # A turn may have left the window for the very call that made it too long, so the earlier request counts too.
    bad_calls = max(ours.notes("call"), before.notes("call"), same.notes("call")) - same.notes("call")
    notes = max(ours.notes(kind) - same.notes(kind) for kind in ("user", "answer")) + bad_calls
    room = ours.notes_size() - same.notes_size()
    contexts = [same]
    for control in list(controls.values())[list(controls).index(number) + 1 :]:
        added = {
            copy.place[0]: copy.part.size for label, copy in contexts[-1].messages.items() if label not in same.copies
        }
        if len(contexts) > notes and sum(added.values()) >= room:
            break
        if control.answered and control.session == controls[number].session and (later := _context(control, 0)).parts:
            contexts.append(later)
    return contexts


def _context(control: Control, reply: int | None) -> Context:
    main = [request for request in control.requests if request.reply is not None]
    if not main:
        return Context([Part("user", marker) for marker in control.context])
    return Context(next((request for request in main if request.reply == reply), main[0]).parts)
