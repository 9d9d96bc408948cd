// One JSON Lines file for each session. Its records are:
//   { type: "start" }
//   { type: "prompt", blocks }
//   { type: "answer", text, calls: [{ id, name, input }] }
//   { type: "result", id, status, text }
import * as fs from "node:fs";
import { homedir } from "node:os";
import { basename, join } from "node:path";

const folder = join(homedir(), ".example-agent");
fs.mkdirSync(folder, { recursive: true, mode: 0o700 });

// Stands where a record was, so that neither the user nor the model takes what is left for the whole conversation.
const LOST = { type: "answer", text: "\n\n[A part of this conversation was lost.]\n\n", calls: [] };

const fileOf = (id) => join(folder, `${encodeURIComponent(id)}.jsonl`);
const isString = (value) => typeof value === "string";
const isBlock = (block) => isString(block?.type === "text" ? block.text : block?.uri);
const isCall = (call) => [call?.id, call?.name, call?.input].every(isString);

export function tryParse(json) {
  try {
    return JSON.parse(json);
  } catch {
    return undefined;
  }
}

export function append({ id, cwd }, record) {
  const file = fs.openSync(fileOf(id), "a+");
  try {
    // A crash or a full disk can leave half a line. End it first, or it takes this record down with it.
    const { size } = fs.fstatSync(file);
    const last = Buffer.from("\n");
    if (size) fs.readSync(file, last, 0, 1, size - 1);
    const separator = last.toString() === "\n" ? "" : "\n";
    // Each record names the working directory, so that the list depends on no single one, not even the first.
    fs.appendFileSync(file, `${separator}${JSON.stringify({ ...record, cwd })}\n`, { flush: true });
  } finally {
    fs.closeSync(file);
  }
}

// An empty file counts as no session: to load it with success would hide that everything is gone.
export const exists = (id) => fs.statSync(fileOf(id), { throwIfNoEntry: false })?.size > 0;

// Each line is parsed by itself, so that a bad one costs one record and not the session.
const records = (id) => fs.readFileSync(fileOf(id), "utf8").split("\n").filter(Boolean).map(tryParse);

export function list() {
  return fs.globSync("*.jsonl", { cwd: folder }).flatMap((name) => {
    const sessionId = basename(name, ".jsonl");
    const record = records(sessionId).findLast((record) => isString(record?.cwd));
    return record ? [{ sessionId, cwd: record.cwd }] : [];
  });
}

// Returns the prompts and answers, with each result folded into its call. So, whatever the file has lost or
// repeated, each call has exactly one result and no result lacks a call. Providers refuse anything else.
export function history(id) {
  const entries = [];
  const calls = new Map();
  // A line that parses may still have lost a field, so each is checked before it is used.
  for (const record of records(id)) {
    if (record?.type === "prompt" && Array.isArray(record.blocks) && record.blocks.every(isBlock)) {
      entries.push(record);
    } else if (record?.type === "answer" && Array.isArray(record.calls) && record.calls.every(isCall)) {
      // Nothing will ever finish a call that has no result, so it counts as failed. It is never run again.
      for (const call of record.calls) {
        call.result = { status: "failed", text: "The call was interrupted. It may or may not have taken effect." };
        calls.set(call.id, call);
      }
      entries.push(isString(record.text) ? record : { ...record, text: LOST.text });
    } else if (record?.type === "result" && calls.has(record.id)) {
      calls.get(record.id).result = {
        status: record.status === "completed" ? "completed" : "failed",
        text: isString(record.text) ? record.text : LOST.text,
      };
    } else if (record?.type !== "start" && entries.at(-1) !== LOST) {
      entries.push(LOST);
    }
  }
  return entries;
}
