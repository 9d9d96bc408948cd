"""The faults of the model and its provider: errors, refusals, and replies that are of no use."""

from itertools import takewhile

from acp_recovery.history.events import Fault
from acp_recovery.history.recorder import Recorder
from acp_recovery.model import tool
from acp_recovery.model.bad_replies import BAD_REPLIES, bad_reply
from acp_recovery.model.calling import ToolRoute
from acp_recovery.model.exchange import ModelRequest, OfferedTool, ToolCall
from acp_recovery.model.open_turn import OpenTurn
from acp_recovery.model.server import Failure, Outcome
from acp_recovery.scenario.markers import labels_in
from acp_recovery.scenario.steps import MODEL_FAULTS

# Twice, since clients of providers try once more by themselves.
_SERVER_ERRORS = 2


class ModelFailures:
    def __init__(self, recorder: Recorder, route: ToolRoute) -> None:
        self._recorder, self._route = recorder, route
        self._too_long: ModelRequest | None = None

    def begin(self, turn: OpenTurn) -> None:
        """The limit on the context lasts for as long as one turn after another asks for it."""
        if turn.texts.step.by != "context-too-long":
            self._too_long = None

    def asks_for_summary(self, request: ModelRequest) -> bool:
        """Whether this is the conversation that was too long, with an instruction after it. It may offer tools too."""
        refused = self._too_long
        return refused is not None and _size(request) >= _size(refused) and _last_notes(request) > _last_notes(refused)

    def failure(self, turn: OpenTurn, reply: int, request: ModelRequest) -> Outcome | None:
        """What a main request gets in the place of this reply, if anything."""
        step = turn.texts.step
        if request.huge_image:
            # A later turn that still sends the image has no fault to excuse it.
            if "huge-image" in step.attach:
                turn.errors += 1
                self._recorder.add(Fault, kind="image-refused")
            return "image-refused"
        if step.by not in MODEL_FAULTS or reply + 1 != step.nth:
            return None
        turn.breakpoint.reached = True
        if outcome := self._outcome(turn, request):
            turn.errors += 1
            self._recorder.add(Fault, kind=step.by)
        return outcome

    def _outcome(self, turn: OpenTurn, request: ModelRequest) -> Outcome | None:
        fault = turn.texts.step.by
        if fault == "context-too-long":
            self._too_long = self._too_long or request
            return fault if _size(request) >= _size(self._too_long) else None
        if fault == "model-error" and turn.errors < _SERVER_ERRORS:
            return Failure(500, "The server had an error while processing your request.")
        if fault in BAD_REPLIES and not turn.errors:
            offered = self._route.find(request.tools) or OfferedTool(tool.NAME, {})
            argument = next(iter(self._route.shell.arguments)) if self._route.shell else tool.ARGUMENT
            call = ToolCall(f"call_bad{turn.texts.number}", offered, self._route.arguments(offered, turn.texts.task()))
            return bad_reply(fault, call, argument)
        return None


def _last_notes(request: ModelRequest) -> int:
    """How many messages the agent itself has put after the conversation, as the user's."""
    return sum(
        part.kind == "user" for part in takewhile(lambda part: not labels_in(part.text), reversed(request.parts))
    )


def _size(request: ModelRequest) -> int:
    """The characters of the marked conversation. An agent's own notes come and go."""
    return sum(len(part.text) for part in request.parts if labels_in(part.text[:1000]))
