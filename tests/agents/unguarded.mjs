// An agent that parses its store with no guard.
import { randomUUID } from "node:crypto";
import fs from "node:fs";
import readline from "node:readline";

const fileOf = (id) => `${process.env.HOME}/${id}.jsonl`;
const write = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const store = (id, message) => fs.appendFileSync(fileOf(id), `${JSON.stringify(message)}\n`);

function stored(id) {
  const messages = [];
  for (const line of fs.readFileSync(fileOf(id), "utf8").split("\n").filter(Boolean)) {
    try {
      messages.push(JSON.parse(line));
    } catch (error) {
      if (!process.env.GUARDED) throw error;
    }
  }
  return messages;
}

function show(sessionId, { role, content }) {
  const sessionUpdate = role === "user" ? "user_message_chunk" : "agent_message_chunk";
  write({ method: "session/update", params: { sessionId, update: { sessionUpdate, content: { type: "text", text: content } } } });
}

const methods = {
  initialize: () => ({ protocolVersion: 1, agentCapabilities: { loadSession: true } }),
  "session/new": () => ({ sessionId: randomUUID() }),
  "session/load"({ sessionId }) {
    for (const message of stored(sessionId)) show(sessionId, message);
    return {};
  },
  async "session/prompt"({ sessionId, prompt }) {
    store(sessionId, { role: "user", content: prompt[0].text });
    const body = JSON.stringify({ model: "fake", messages: stored(sessionId) });
    const response = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, { method: "POST", body });
    const { role, content } = (await response.json()).choices[0].message;
    store(sessionId, { role, content });
    show(sessionId, { role, content });
    return { stopReason: "end_turn" };
  },
};

for await (const request of readline.createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(request);
  try {
    write({ id, result: await methods[method](params) });
  } catch (error) {
    write({ id, error: { code: -32603, message: `Cannot parse the store: ${error.message}` } });
  }
}
