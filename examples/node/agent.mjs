// An ACP v1 agent, over stdio, whose conversations survive a restart, a crash and a damaged transcript.
// It keeps no conversation in memory: each replay and each request to the model is built from the store,
// so a recovered session cannot differ from a live one.
import { randomUUID } from "node:crypto";
import { Readable, Writable } from "node:stream";
import { agent, ndJsonStream, PROTOCOL_VERSION, RequestError } from "@agentclientprotocol/sdk";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import OpenAI from "openai";
import * as store from "./store.mjs";

const info = { name: "example-agent", version: "1.0.0" };
const openai = new OpenAI();
const model = process.env.OPENAI_MODEL ?? "gpt-5";
const sessions = new Map();

// Live turns and replays build their updates with the same functions, so that a replay loses no detail.
const textBlock = (text) => ({ type: "text", text });
const answerUpdate = (text) => ({ sessionUpdate: "agent_message_chunk", content: textBlock(text) });
// A model's arguments may be cut off or not be JSON, and such a call must not break each later load.
const toolCall = ({ id, name, input }) => ({ toolCallId: id, title: name, rawInput: store.tryParse(input) });
const callUpdate = (call) => ({ sessionUpdate: "tool_call", ...toolCall(call), status: "pending" });
const resultUpdate = ({ id }, { status, text }) => ({
  sessionUpdate: "tool_call_update",
  toolCallId: id,
  status,
  content: [{ type: "content", content: textBlock(text) }],
});

// This code tells the client that the session is gone, and that to try again is of no use.
const notFound = (sessionId) => new RequestError(-32002, "Session not found", { sessionId });

async function openSession(id, { cwd, mcpServers }, client) {
  // A load may name a session that is open, and other servers than it had.
  await closeSession(id);
  const show = (update) => client.notify("session/update", { sessionId: id, update });
  const session = { id, cwd, client, show, servers: [], tools: new Map(), contextStart: 0 };
  sessions.set(id, session);
  for (const { command, args, env } of mcpServers) {
    const server = new Client(info);
    session.servers.push(server);
    const variables = Object.fromEntries(env.map(({ name, value }) => [name, value]));
    await server.connect(new StdioClientTransport({ command, args, cwd, env: variables }));
    for (const tool of (await server.listTools()).tools) session.tools.set(tool.name, { ...tool, server });
  }
  return session;
}

async function closeSession(id) {
  const session = sessions.get(id);
  if (!session) return;
  sessions.delete(id);
  session.turn?.abort();
  await Promise.all(session.servers.map((server) => server.close()));
}

function toMessages({ type, blocks, text, calls }) {
  if (type === "prompt") return [{ role: "user", content: blocks.map((block) => block.text ?? block.uri).join("\n") }];
  const wanted = calls.map(({ id, name, input }) => ({ id, type: "function", function: { name, arguments: input } }));
  return [
    { role: "assistant", content: text || undefined, tool_calls: calls.length ? wanted : undefined },
    ...calls.map(({ id, result }) => ({ role: "tool", tool_call_id: id, content: result.text || "(no output)" })),
  ];
}

async function requestAnswer(session, signal) {
  const history = store.history(session.id);
  const messages = [
    { role: "system", content: `You are a coding agent. The working directory is ${session.cwd}.` },
    ...history.slice(session.contextStart).flatMap(toMessages),
  ];
  const tools = [...session.tools.values()].map(({ name, description, inputSchema }) => ({
    type: "function",
    function: { name, description, parameters: inputSchema },
  }));
  try {
    const request = { model, messages, tools: tools.length ? tools : undefined, stream: true };
    return await openai.chat.completions.create(request, { signal });
  } catch (error) {
    // A context that is too long would fail each later prompt too. Leave out the older half of its turns.
    const turns = [...history.keys()].filter((at) => at > session.contextStart && history[at].type === "prompt");
    if (error.code !== "context_length_exceeded" || !turns.length) throw error;
    session.contextStart = turns[Math.floor(turns.length / 2)];
    return requestAnswer(session, signal);
  }
}

async function streamAnswer(session, signal) {
  let text = "";
  const calls = [];
  try {
    for await (const chunk of await requestAnswer(session, signal)) {
      const delta = chunk.choices[0]?.delta;
      if (delta?.content) {
        text += delta.content;
        await session.show(answerUpdate(delta.content));
      }
      for (const { index, id, function: part } of delta?.tool_calls ?? []) {
        calls[index] ??= { id, name: part.name, input: "" };
        calls[index].input += part?.arguments ?? "";
      }
    }
    signal.throwIfAborted();
  } catch (error) {
    // The user has seen this text, so keep it. The calls were never shown, and will not run.
    if (text) store.append(session, { type: "answer", text, calls: [] });
    throw error;
  }
  // Calls are stored before they run, so that a crash cannot hide their effects.
  // An empty answer is not stored: providers refuse a message with no content.
  if (text || calls.length) store.append(session, { type: "answer", text, calls });
  return calls;
}

async function runTool(session, call, signal) {
  signal.throwIfAborted();
  const tool = session.tools.get(call.name);
  if (!tool) throw new Error(`There is no tool named ${call.name}.`);
  const input = JSON.parse(call.input);
  const { outcome } = await session.client.request("session/request_permission", {
    sessionId: session.id,
    toolCall: toolCall(call),
    options: [
      { optionId: "allow", name: "Allow", kind: "allow_once" },
      { optionId: "reject", name: "Reject", kind: "reject_once" },
    ],
  });
  if (outcome.optionId !== "allow") throw new Error("The user did not allow this call.");
  const { isError, content } = await tool.server.callTool({ name: call.name, arguments: input }, { signal });
  const text = content.map((block) => block.text ?? `[${block.type}]`).join("\n");
  return { status: isError ? "failed" : "completed", text };
}

async function prompt({ params }) {
  const session = sessions.get(params.sessionId);
  if (!session) throw notFound(params.sessionId);
  session.turn = new AbortController();
  const { signal } = session.turn;
  // The blocks are stored as they came, so that a replay has the links as well as the text.
  store.append(session, { type: "prompt", blocks: params.prompt });
  try {
    while (true) {
      const calls = await streamAnswer(session, signal);
      if (!calls.length) return { stopReason: "end_turn" };
      for (const call of calls) {
        await session.show(callUpdate(call));
        // However a call ends, it gets a result. That is stored with its status before it is shown.
        const result = await runTool(session, call, signal).catch((error) => ({
          status: "failed",
          text: signal.aborted ? "The call was cancelled. It may or may not have taken effect." : error.message,
        }));
        store.append(session, { type: "result", id: call.id, ...result });
        await session.show(resultUpdate(call, result));
      }
    }
  } catch (error) {
    if (signal.aborted) return { stopReason: "cancelled" };
    throw error;
  }
}

async function load({ params, client }) {
  if (!store.exists(params.sessionId)) throw notFound(params.sessionId);
  const { id, show } = await openSession(params.sessionId, params, client);
  // Each update is awaited, because the whole replay must come before the response.
  for (const entry of store.history(id)) {
    if (entry.type === "prompt") {
      for (const content of entry.blocks) await show({ sessionUpdate: "user_message_chunk", content });
      continue;
    }
    if (entry.text) await show(answerUpdate(entry.text));
    for (const call of entry.calls) {
      await show(callUpdate(call));
      await show(resultUpdate(call, call.result));
    }
  }
  return {};
}

const connection = agent(info)
  .onRequest("initialize", () => ({
    protocolVersion: PROTOCOL_VERSION,
    agentInfo: info,
    agentCapabilities: { loadSession: true, sessionCapabilities: { list: {} } },
  }))
  .onRequest("session/new", async ({ params, client }) => {
    const session = await openSession(randomUUID(), params, client);
    store.append(session, { type: "start" });
    return { sessionId: session.id };
  })
  .onRequest("session/list", ({ params }) => ({
    sessions: store.list().filter(({ cwd }) => !params.cwd || cwd === params.cwd),
  }))
  .onRequest("session/load", load)
  .onRequest("session/prompt", prompt)
  .onNotification("session/cancel", ({ params }) => sessions.get(params.sessionId)?.turn?.abort())
  .connect(ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin)));

// Once the client is gone, stop: a turn that ran on would write to a session that the next process has loaded.
await connection.closed;
await Promise.all(sessions.keys().map(closeSession));
