"""Decides what the model and the test tool say, and records what they were asked.

The next step follows from the markers in a request, never from a queue, so retries and side requests steal nothing.
A request that is not the open turn's own gets a short answer with no call, so that a confused agent never loops.
"""

import json
from functools import partial

from acp_recovery.config.profile import Profile
from acp_recovery.history.comparing import shortened
from acp_recovery.history.events import (
    AgentFacts,
    ModelAnswered,
    ModelAsked,
    ModelRefused,
    StrayRequest,
    ToolEntered,
    ToolLeft,
    ToolsOffered,
)
from acp_recovery.history.recorder import Recorder
from acp_recovery.model import tool
from acp_recovery.model.breakpoint import Breakpoint
from acp_recovery.model.calling import ToolRoute
from acp_recovery.model.conversation import Conversation
from acp_recovery.model.dialects import DIALECTS
from acp_recovery.model.dialects.writing import as_json
from acp_recovery.model.exchange import ModelRequest, Refusal, Reply, ToolCall
from acp_recovery.model.failures import ModelFailures
from acp_recovery.model.fitting import fit
from acp_recovery.model.open_turn import OpenTurn
from acp_recovery.model.own_tools import delegating_turn, own_call, subagent_answer, until_subagent_ends
from acp_recovery.model.recording import recorded, system_prompt_in
from acp_recovery.model.server import Answer, Failure, Hold, Outcome
from acp_recovery.protocol.jsonrpc import Json
from acp_recovery.scenario.markers import Label, labels_in
from acp_recovery.scenario.texts import TurnTexts, chunked

_CHUNKS_BEFORE_HOLD = 3
_EXCERPT = 160


class Script:
    """The model's answers. The `facts` tell the agent's main requests from its side requests.

    `listed` has the tools that the newest process has listed over MCP. With `notes_tools`, the history gets the tools
    that the model is offered even if the test tool is among them.
    """

    def __init__(self, recorder: Recorder, route: ToolRoute, facts: AgentFacts, profile: Profile) -> None:
        self.turn: OpenTurn | None = None
        self.listed: set[str] = set()
        self.notes_tools = False
        self._recorder, self.route, self._facts, self._profile = recorder, route, facts, profile
        self._failures = ModelFailures(recorder, route)
        self._conversation = Conversation()
        self._noted_tools: set[bool] = set()
        self._turns: dict[int, OpenTurn] = {}

    @property
    def tool_listed(self) -> bool:
        return tool.NAME in self.listed

    @property
    def has_called(self) -> bool:
        """Whether the script has asked for the test tool. An own model's calls are never the suite's to approve."""
        return any(
            isinstance(event, ModelAsked) and event.offers_test_tool for event in reversed(self._recorder.events)
        )

    def begin(self, texts: TurnTexts, session: str, *, brief: bool = False) -> OpenTurn:
        self.end_turn()
        self.turn = self._turns[texts.number] = OpenTurn(texts, session, Breakpoint(texts.step, self._recorder), brief)
        self._failures.begin(self.turn)
        return self.turn

    def end_turn(self) -> None:
        if self.turn is not None:
            self.turn.breakpoint.release()
            self.turn.subagent_ended.set()
        self.turn = None

    def respond(self, dialect: str, request: ModelRequest, refusals: list[Refusal]) -> Outcome:
        outcome = self._outcome(dialect, request, refusals)
        if isinstance(outcome, str):
            body = next(each for each in DIALECTS if dialect == each.NAME).known_error(outcome)
            self._recorder.add(ModelRefused, body=as_json(body))
        return outcome

    def _outcome(self, dialect: str, request: ModelRequest, refusals: list[Refusal]) -> Outcome:
        if self._recorder.flooded:
            return Failure(400, "Too many requests for one scenario.")
        request = self._conversation.prepared(request)
        delegated = delegating_turn(request, self._turns)
        turn = self.turn if self.turn is not None and not delegated and self._is_main(self.turn, request) else None
        reply = None if turn is None else self._next_reply(turn, request)
        aside = len(self._recorder.events)
        self._record(dialect, request, refusals, turn, reply)
        if refusals:
            return Failure(refusals[0].status, refusals[0].reason)
        if delegated is not None:
            return subagent_answer(delegated, request, self.route)
        if turn is None or reply is None:
            return "image-refused" if request.huge_image else Answer(_side_reply(request, Label("aside", 0, aside)))
        return (
            self._failures.failure(turn, reply, request)
            or own_call(turn, request, self._profile, self.route)
            or self._answer(turn, reply, request)
        )

    def _record(
        self, dialect: str, request: ModelRequest, refusals: list[Refusal], turn: OpenTurn | None, reply: int | None
    ) -> None:
        offers_test_tool = self.route.find(request.tools) is not None
        brief = self.turn is not None and self.turn.brief
        parts = [] if brief else list(recorded(request.parts))
        self._recorder.count_bytes(sum(len(part.text) + 100 for part in parts))
        self._recorder.add(
            ModelAsked,
            dialect=dialect,
            model=request.model[:_EXCERPT],
            turn=turn and turn.texts.number,
            reply=reply,
            aside=len(self._recorder.events) if turn is None else None,
            tools=len(request.tools),
            offers_test_tool=offers_test_tool,
            tool_names=[] if brief else [offered.name[:_EXCERPT] for offered in request.tools],
            parts=parts,
            unpaired=[refusal.reason for refusal in refusals if refusal.pairing],
            refused=[refusal.reason for refusal in refusals if not refusal.pairing],
            huge_image=request.huge_image,
            lone_surrogate=request.lone_surrogate,
        )
        wanted = turn and turn.texts.step.tools and request.tools and (self.notes_tools or not offers_test_tool)
        if wanted and offers_test_tool not in self._noted_tools:
            self._noted_tools.add(offers_test_tool)
            schemas = {offered.name: offered.schema for offered in request.tools}
            self._recorder.add(ToolsOffered, schemas=schemas, listed=self.tool_listed, has_test_tool=offers_test_tool)

    def stray(self, method: str, path: str) -> None:
        if not self._recorder.flooded:
            self._recorder.add(StrayRequest, request=f"{method} {path}"[:_EXCERPT])

    async def run_tool(self, body: Json) -> Json:
        if "run" not in body:
            self.listed.add(str(body.get("listed")))
            self._recorder.wake()
            return {}
        label = next((label for label in labels_in(str(body["run"])) if label.kind == "call"), None)
        if label is None or self._recorder.flooded:
            return {"text": "", "failed": False}
        self._recorder.add(ToolEntered, call=label)
        outcome, text = "abandoned", ""
        try:
            # The turn is unknown when it was restored from a copy, and the agent is running its call again.
            if (turn := self._turns.get(label.turn)) is not None:
                turn.runs += 1
                if turn.breakpoint.fires_at("tool-start") or turn.breakpoint.fires_at("tool-running"):
                    turn.breakpoint.call = label
                    await turn.breakpoint.hold()
            failing = (
                [call.label for calls in turn.texts.calls() for call in calls if not call.succeeds] if turn else []
            )
            outcome = "fail" if label in failing else "ok"
            text = turn.texts.result(label) if turn else "The probe ran again."
            return {"text": text, "failed": outcome == "fail"}
        finally:
            self._recorder.add(ToolLeft, call=label, outcome=outcome, text=shortened(text))

    def _is_main(self, turn: OpenTurn, request: ModelRequest) -> bool:
        prompt = Label("user", turn.texts.number)
        newest_first = (part.text for part in reversed(request.parts) if part.kind == "user")
        place = next((at for at, text in enumerate(newest_first) if prompt.begin in text or prompt.end in text), None)
        turn.prompt_seen |= place is not None
        if place is None or request.json_schema is not None or request.forced_tool:
            return False
        if self._failures.asks_for_summary(request):
            return False
        if request.tools or not self._facts.offers_tools:
            return True
        # The agent has lost its tools or still waits for them. This is the conversation if the prompt is its last word.
        same_system = system_prompt_in(request.parts) == self._facts.system_prompt
        is_bare = request.parts[-1].text.startswith(prompt.begin)
        has_answer = any(part.kind == "answer" for part in request.parts)
        return place == 0 and (has_answer or (same_system and bool(self._facts.system_prompt or is_bare)))

    def _next_reply(self, turn: OpenTurn, request: ModelRequest) -> int:
        step = turn.texts.step
        if not step.tools or step.subagent or turn.without_tools or self.route.find(request.tools) is None:
            return turn.texts.last_reply
        return turn.next_reply(request)

    def _answer(self, turn: OpenTurn, reply: int, request: ModelRequest) -> Answer:
        texts, hold = turn.texts, None
        if turn.breakpoint.fires_at("model-asked", reply + 1):
            hold = Hold(0, turn.breakpoint.hold)
        elif turn.breakpoint.fires_at("mid-stream", reply + 1):
            hold = Hold(_CHUNKS_BEFORE_HOLD, turn.breakpoint.hold)
        elif texts.step.subagent and turn.own_calls:
            hold = Hold(0, partial(until_subagent_ends, turn))
        calls, says = turn.serve_calls(reply, request, self.route), texts.says(reply)

        def done() -> None:
            turn.calls += len(calls)
            turn.answered |= not calls
            labels = [call.label for call in texts.calls()[reply]] if calls else []
            self._recorder.add(ModelAnswered, turn=texts.number, reply=reply, calls=labels, text=shortened(says))

        return Answer(Reply(chunked(says), texts.thought(reply), calls), hold, done)


def _side_reply(request: ModelRequest, label: Label) -> Reply:
    text = label.wrap("Noted.")
    forced = next((offered for offered in request.tools if offered.name == request.forced_tool), None)
    if forced is not None:
        return Reply([], calls=[ToolCall(f"call_aside{label.part}", forced, fit(forced.schema, text))])
    if request.json_schema is not None:
        return Reply([json.dumps(fit(request.json_schema or {"type": "object"}, text))])
    return Reply([text])
