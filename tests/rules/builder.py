"""Builds small histories, so that a rule is tested with no process.

Left to its defaults, a builder writes what a correct agent or client would do. A test changes one thing.
"""

from collections import defaultdict
from itertools import count

from acp_recovery.history import events as ev
from acp_recovery.model.recording import recorded
from acp_recovery.protocol.publishing import Updates
from acp_recovery.protocol.requests import Requests, text_block
from acp_recovery.rules.judge import judge
from acp_recovery.scenario.markers import Label

ROLES = {"user": "user", "answer": "agent", "thought": "thought"}


def user(turn):
    return Label("user", turn)


def answer(turn, part=0):
    return Label("answer", turn, part)


def call(turn, part=0):
    return Label("call", turn, part)


def result(turn, part=0):
    return Label("result", turn, part)


def text_of(label):
    return label.wrap("Some plain words.")


def parts_of(items):
    """An item is a label, or the fields of a part."""
    fields = (part_of(item) if isinstance(item, Label) else item for item in items)
    return list(recorded(ev.Part(*each) for each in fields))


def part_of(label, text=None, *, kind=None, of=None):
    """The fields of a message's part, with another text or kind, or as the result `of` another call."""
    paired = [call_id(of or label), "probe"] if label.kind in ("call", "result") else []
    return kind or label.kind, text_of(label) if text is None else label.wrap(text), *paired


def chunk(role, text, **fields):
    return Updates(1).chunks(role, "message", text)[0] | fields


def call_id(label):
    return f"call-{label.turn}-{label.part}"


def status(label, value):
    return Updates(1).status(call_id(label), value)


def without(labels, *dropped):
    return [label for label in labels if label not in dropped]


def error(code=-32603, message="Internal error", **data):
    return {"code": code, "message": message} | ({"data": data} if data else {})


class Builder:
    def __init__(self, **header):
        self.header, self.events = ev.Header(**{"scenario": "built"} | header), []
        self.updates = Updates(self.header.protocol)
        self.connection = self.number = 0
        self._ids = count(1)

    def add(self, *events):
        self.events += events
        return self

    def judged(self):
        return judge(ev.History(self.header, self.events))


def breaks(history, *causes, warning=False):
    """Assert that the findings are of these causes and no others. A cause's checksum is left out."""
    findings = history.judged().findings
    named = [".".join(finding.cause.split(".")[: 1 + cause.count(".")]) for finding, cause in zip(findings, causes)]  # noqa: B905
    assert (named, len(findings)) == (list(causes), len(causes)), findings
    assert findings[0].severity == ("warning" if warning else "error")
    return findings[0]


def holds(history, rule):
    """Assert that the rule had something to look at, and that no rule is broken."""
    judged = history.judged()
    assert (judged.status, judged.findings, rule in judged.exercised) == ("passed", [], True), judged


def excused(history, rule, words):
    """Assert that no rule is broken, and that this one was excused for a reason with these words."""
    holds(history, rule)
    assert [each for each in history.judged().excuses if each.rule == rule and words in each.reason], history.judged()


def unproven(history):
    judged = history.judged()
    assert (judged.status, judged.findings, "The control" in judged.reason) == ("inconclusive", [], True), judged


def not_exercised(history, rule):
    judged = history.judged()
    assert (rule in judged.exercised, "crashed" in judged.reason) == (False, False), judged


class AgentHistory(Builder):
    """`stored` has the messages of each session. An item given to a method is a label, or a raw update or part."""

    def __init__(self, **header):
        super().__init__(**{"level": "crash"} | header)
        self.requests, self.stored = Requests(self.header.protocol), defaultdict(list)
        self.process, self.session = 0, "main"
        self._failed, self._created, self._reply = set(), set(), 0
        self.start()

    def start(self):
        self.process += 1
        return self.add(ev.Started(process=self.process)).connect()

    def connect(self):
        self.connection = 1 + sum(isinstance(event, ev.Connected) for event in self.events)
        return self.add(ev.Connected(connection=self.connection, process=self.process))

    def restart(self, fault="kill"):
        return self.add(ev.Fault(kind=fault), ev.Disconnected(connection=self.connection)).start()

    def reconnect(self):
        """The connection is reset, and the process lives on."""
        return self.add(ev.Fault(kind="ws-reset"), ev.Disconnected(connection=self.connection)).connect()

    def damage(self, *labels, kind="damage"):
        """A store fault takes these messages, and the agent is restarted."""
        for session, stored in self.stored.items():
            self.stored[session] = without(stored, *labels)
        change = ev.Change("store", "json-lines", "line 1", "removed the record", list(labels), "", "")
        return self.restart().add(ev.Fault(kind=kind, changes=[change]))

    def damage_files(self, kind, of="metadata", paths=("index.json",)):
        """Files of the main session are damaged, and the agent is restarted."""
        changes = [ev.Change(path, "text", "the whole file", kind, [], "", "") for path in paths]
        return self.restart().add(ev.Fault(kind=kind, changes=changes, of=of, session="main"))

    def listing(self, *sessions, cursor=None):
        self.request(self.requests.list_sessions("/work", cursor))
        return self.respond({"sessions": [{"sessionId": session, "cwd": "/work"} for session in sessions]})

    def call(self, method, session="main", **ending):
        return self.request(getattr(self.requests, method)(session)).respond({}, **ending)

    def fork(self, into="fork"):
        self._created.add(into)
        self.stored[into] = list(self.stored["main"])
        return self.request(self.requests.fork("main", "/work")).respond({"sessionId": into})

    def time_out(self):
        return self.add(ev.TimedOut(connection=self.connection, waiting_for="a response", seconds=60))

    def die(self):
        return self.add(ev.Disconnected(connection=self.connection, unexpected=True))

    def control(self, context=None, *, turn=None, answered=True, tools_ran=True, asked=None, **fields):
        """How a turn, by default the latest, went with no fault. By default its request had the whole conversation."""
        parts = parts_of(context or self.stored[self.session])
        requests = [ev.ModelAsked(dialect="chat", reply=0, parts=parts, **asked or {})]
        return self.add(
            ev.Control(turn=turn or self.number, answered=answered, tools_ran=tools_ran, requests=requests, **fields)
        )

    def request(self, request):
        self._open = next(self._ids)
        return self.add(
            ev.Sent(
                connection=self.connection, message=dict(zip(("method", "params"), request, strict=True), id=self._open)
            )
        )

    def respond(self, outcome=None, *, error=None):
        body = {"error": error} if error else {"result": outcome}
        return self.add(ev.Received(connection=self.connection, message={"id": self._open, **body}))

    def notify(self, method, **params):
        message = {"method": method, "params": {"sessionId": self.session, **params}}
        return self.add(ev.Received(connection=self.connection, message=message))

    def show(self, *items):
        for update in (update for item in items for update in self._updates_of(item)):
            self.notify("session/update", update=update)
        return self

    def open(self, session="main", **settings):
        self.session = session
        if session not in self._created:
            self._created.add(session)
            self.request(self.requests.new_session("/work")).respond({"sessionId": session, **settings})
        return self

    def prompt(self, session="main", *, tools=0, attach=(), again=False, large=False):
        self.open(session)
        self.number, self._reply = self.number + (not again), 0
        self.stored[session] += [] if again else [user(self.number)]
        self.add(ev.TurnBegan(turn=self.number, calls=tools, large=large))
        return self.request(self.requests.prompt(session, [text_block(text_of(user(self.number))), *attach]))

    def ask_model(self, context=None, **fields):
        parts = parts_of(self.stored[self.session] if context is None else context)
        fields = {"turn": self.number, "reply": self._reply, "offers_test_tool": True} | fields
        return self.add(ev.ModelAsked(dialect="chat", parts=parts, **fields))

    def side_request(self, context=None):
        """Returns the label of its reply."""
        self.ask_model(context, turn=None, reply=None, aside=len(self.events))
        return Label("aside", 0, len(self.events) - 1)

    def reply(self, *calls, live=None):
        said = [answer(self.number, self._reply), *calls]
        self.add(ev.ModelAnswered(turn=self.number, reply=self._reply, calls=list(calls), text=text_of(said[0])))
        self.stored[self.session] += said
        self._reply += 1
        return self.show(*(said if live is None else live))

    def ask_permission(self, label):
        params = self.updates.permission(self.session, call_id(label), "probe", {"note": text_of(label)})
        return self.notify("session/request_permission", **params)

    def run_tool(self, label, outcome="ok"):
        """With no outcome, the tool is still running."""
        self.add(ev.ToolEntered(call=label))
        if outcome:
            self._failed |= {result(*label[1:])} if outcome == "fail" else set()
            self.stored[self.session].append(result(*label[1:]))
            self.add(ev.ToolLeft(call=label, outcome=outcome, text=text_of(result(*label[1:])))).show(
                result(*label[1:])
            )
        return self

    def end(self, reason="end_turn"):
        if self.header.protocol == 1:
            return self.respond({"stopReason": reason})
        self.respond({"messageId": user(self.number).begin})
        return self.show(*self.updates.state("running"), *self.updates.state("idle", stopReason=reason))

    def turn(self, session="main", *, tool=None, context=None, live=None, permission=False, **asked):
        """A whole turn. `tool` is "ok" or "fail". `context` and `asked` are for its first request to the model."""
        self.prompt(session, tools=bool(tool)).ask_model(context, **asked)
        if tool:
            self.reply(call(self.number))
            self.ask_permission(call(self.number)) if permission else None
            self.run_tool(call(self.number), tool).ask_model(**asked)
        return self.reply(live=live).end()

    def command(self, text="/compact"):
        return self.request(self.requests.prompt(self.session, [text_block(text)])).end()

    def turn_until_tool(self, *, entered=True):
        """A turn that is left with its call open."""
        self.prompt(tools=1).ask_model().reply(call(self.number))
        return self.run_tool(call(self.number), None) if entered else self

    def restore(self, session="main", *, replay=True):
        """Ask for a session, and leave the request open."""
        self.session = session
        return self.request(self.requests.restore(session, "/work", replay=replay))

    def load(self, replay=None, session="main", outcome=None):
        self.restore(session).show(*(self.stored[session] if replay is None else replay))
        return self.show(*self.updates.replay_complete(), *self.updates.state("idle")).respond(outcome or {})

    def resume(self, *shown):
        return self.restore(replay=False).show(*shown, *self.updates.state("idle")).respond({})

    def _updates_of(self, item):
        if not isinstance(item, Label):
            return [item]
        if item.kind == "call":
            return [self.updates.call(call_id(item), "probe", {"note": text_of(item)})]
        if item.kind == "result":
            return self.updates.result(call_id(item), text_of(item), failed=item in self._failed)
        return self.updates.message(ROLES.get(item.kind, "agent"), item.begin, text_of(item))


def two_turns(**header):
    """A plain turn and a turn with a tool, and then a restart."""
    return AgentHistory(**header).turn().turn(tool="ok").restart()


class ClientHistory(Builder):
    """The suite is the agent here, so it sends the responses. An item of a prompt is a label, a text or a raw block."""

    def __init__(self, *, load=True, resume=True, **header):
        super().__init__(subject="client", **header)
        self._hello = {"protocolVersion": 2, "info": {}, "capabilities": {"session": {}}}
        if self.header.protocol == 1:
            offered = {"loadSession": load, "sessionCapabilities": {"resume": {}} if resume else {}}
            self._hello = {"protocolVersion": 1, "agentCapabilities": offered}
        self.connect()

    def connect(self):
        self.connection += 1
        return self.request("initialize").respond(self._hello)

    def fault(self, kind="kill"):
        return self.add(ev.Fault(kind=kind))

    def request(self, method, **params):
        self._open = next(self._ids)
        return self.add(
            ev.Received(connection=self.connection, message={"id": self._open, "method": method, "params": params})
        )

    def respond(self, outcome=None, *, error=None):
        body = {"error": error} if error else {"result": outcome}
        return self.add(ev.Sent(connection=self.connection, message={"id": self._open, **body}))

    def publish(self, session, *updates):
        messages = ({"method": "session/update", "params": {"sessionId": session, "update": each}} for each in updates)
        return self.add(*(ev.Sent(connection=self.connection, message=message) for message in messages))

    def restore(self, *replayed, method="session/load", session="old"):
        self.request(method, sessionId=session)
        return self.publish(session, *(chunk(ROLES[each.kind], text_of(each)) for each in replayed)).respond({})

    def begin(self, *, backlog=False):
        """The user sends the next message."""
        self.number += 1
        message = {"id": self.number, "method": "turn", "params": {"backlog": [{}] * backlog}}
        return self.add(ev.TurnBegan(turn=self.number), ev.Sent(connection=ev.DRIVER, message=message))

    def prompt(self, session, *items, **params):
        """Texts and labels are joined into one block, and a dict is a block of its own."""
        text = "".join(
            text_of(item) if isinstance(item, Label) else item for item in items if not isinstance(item, dict)
        )
        self._session = session
        blocks = [*(item for item in items if isinstance(item, dict)), text_block(text)]
        return self.request("session/prompt", sessionId=session, prompt=blocks, **params)

    def finish(self):
        """The agent answers the open prompt."""
        self.publish(self._session, chunk("agent", text_of(answer(self.number))))
        return self.respond({"stopReason": "end_turn"}).publish(
            self._session, *self.updates.state("idle", stopReason="end_turn")
        )

    def tell_user(self, text, method="output"):
        return self.add(ev.Received(connection=ev.DRIVER, message={"method": method, "params": {"text": text}}))

    def end(self, failure=None):
        body = {"error": error(message=failure)} if failure else {"result": {}}
        return self.add(ev.Received(connection=ev.DRIVER, message={"id": self.number, **body}))

    def answer_user(self):
        return self.finish().tell_user(text_of(answer(self.number))).end()

    def turn(self, session="old", *before, after=(), backlog=False):
        """A whole turn, whose prompt has `before` ahead of the user's message and `after` behind it."""
        self.begin(backlog=backlog)
        return self.prompt(session, *before, user(self.number), *after).answer_user()


def session_lost(**options):
    """Two turns, and then the agent forgets the session."""
    return ClientHistory(**options).turn().turn().fault("forget")


EARLIER = (user(1), answer(1), user(2), answer(2))
