"""A small ACP v1 agent that recovers correctly. It imports little, so that a start costs almost nothing."""

import json
import os
import socket


class Refusal(Exception):
    """Its arguments are the code and the message of an error response."""


class Agent:
    def __init__(self, receive, send):
        self.receive, self.send = receive, send
        self.model_url = os.environ.get("OPENAI_BASE_URL", "")
        self.folder = os.path.expanduser("~/sessions")
        self.server = None

    def serve(self):
        while line := self.receive():
            request = json.loads(line)
            if "method" in request and "id" in request:
                try:
                    outcome = {"result": self.handle(request["method"], request["params"])}
                except Refusal as refusal:
                    outcome = {
                        "error": {"code": refusal.args[0], "message": refusal.args[1], "data": self.data(request)}
                    }
                self.respond(request["id"], outcome)

    def data(self, request):
        return {"sessionId": request["params"].get("sessionId")}

    def respond(self, request_id, outcome):
        self.write({"id": request_id, **outcome})

    def write(self, message):
        self.send(json.dumps({"jsonrpc": "2.0", **message}))

    def ask(self, method, params):
        self.write({"id": "asked", "method": method, "params": params})
        return json.loads(self.receive())

    def handle(self, method, params):
        self.server = next(iter(params.get("mcpServers", [self.server])), None)
        return getattr(self, method.removeprefix("session/"))(params)

    def initialize(self, params):
        can = {"loadSession": True, "sessionCapabilities": {"resume": {}}}
        return {"protocolVersion": 1, "agentInfo": {"name": "fake", "version": "1"}, "agentCapabilities": can}

    def new(self, params):
        os.makedirs(self.folder, exist_ok=True)
        session = os.urandom(8).hex()
        self.open(session, "a").close()
        return {"sessionId": session}

    def resume(self, params):
        self.stored(params["sessionId"])
        return {}

    def load(self, params):
        for message in self.stored(params["sessionId"]):
            self.show(params["sessionId"], message)
        return {}

    def prompt(self, params):
        session = params["sessionId"]
        self.store(session, {"role": "user", "content": params["prompt"][0]["text"]})
        while True:
            reply = self.complete(self.stored(session))
            turn = [reply, *(self.result(call) for call in reply.get("tool_calls") or [])]
            for message in turn:
                self.store(session, message)
                self.show(session, message)
            if len(turn) == 1:
                return {"stopReason": "end_turn"}

    def open(self, session, mode):
        return open(f"{self.folder}/{session}.jsonl", mode)

    def store(self, session, message):
        with self.open(session, "a") as file:
            file.write(json.dumps(message) + "\n")

    def stored(self, session):
        try:
            with self.open(session, "r") as file:
                return [message for message in map(json.loads, file) if message.get("content")]
        except FileNotFoundError:
            raise Refusal(-32002, "No such session") from None

    def show(self, session, message):
        if message["role"] == "tool":
            update = {"sessionUpdate": "tool_call", "toolCallId": message["tool_call_id"], "title": "Check"}
            update["status"] = "completed"
        else:
            kind = "user_message_chunk" if message["role"] == "user" else "agent_message_chunk"
            update = {"sessionUpdate": kind, "content": {"type": "text", "text": message["content"]}}
        self.write({"method": "session/update", "params": {"sessionId": session, "update": update}})

    def tools(self):
        return {"lab_probe": {"note": {"type": "string"}}}

    def complete(self, messages):
        tools = [
            {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": arguments}}}
            for name, arguments in self.tools().items()
        ]
        body = {"model": "fake", "messages": messages} | ({"tools": tools} if tools else {})
        answer = self.post("/v1/chat/completions", body)
        if "error" in answer:
            raise Refusal(-32603, answer["error"]["message"])
        return answer["choices"][0]["message"]

    def post(self, path, body):
        data = json.dumps(body).encode()
        with socket.socket() as model:
            model.connect(("127.0.0.1", int(self.model_url.split(":")[2].split("/")[0])))
            model.sendall(b"POST %s HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (path.encode(), len(data), data))
            return json.loads(model.makefile("rb").read().partition(b"\r\n\r\n")[2])

    def result(self, call):
        return {
            "role": "tool",
            "tool_call_id": call["id"],
            "content": self.run(json.loads(call["function"]["arguments"])),
        }

    def run(self, arguments):
        return self.mcp("tools/call", {"name": "probe", "arguments": arguments})["content"][0]["text"]

    def mcp(self, method, params):
        import subprocess

        command = [self.server["command"], *self.server["args"]]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as server:
            server.stdin.write(json.dumps({"id": 1, "method": method, "params": params}).encode() + b"\n")
            return json.loads(server.stdout.readline())["result"]
