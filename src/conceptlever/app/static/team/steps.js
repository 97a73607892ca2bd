// Sends this tab's steps (answers, classes, Undo and Redo) to the server, in order.
//
// A step stays in the outbox, which outlives a reload, until the server has confirmed or refused it.
// The server knows each step by its number and never applies one twice, so retrying is safe.

import { callApi, headers } from "../shared/api.js";
import { byId, el, fill, setText } from "../shared/dom.js";
import { emit, on } from "../shared/state.js";

const RETRY_MS = 3000;
const TIMEOUT_MS = 30_000;
const STEPS_NAMED = 5;
// With these statuses the step itself is at fault, and sending it again would not help.
const REFUSALS = [400, 404, 409, 413, 422];
const TAB = crypto.getRandomValues(new Uint32Array(2)).join("-");

/** The steps that are not yet saved, the oldest first. */
export const outbox = JSON.parse(sessionStorage.outbox ?? "[]");
let numbered = 0;
let sending = false;
let retryTimer;
let failure = null; // why the oldest step has not got through
let refusals = []; // a sentence for each refused step, until it is dismissed
let savedAny = false;

/** Save a step: `{ path, method, body, caseId, text }`. The text names it in a warning. */
export function save(step) {
  outbox.push({ ...step, headers: { ...headers(), Step: `${TAB}:${++numbered}` } });
  changed();
  send();
}

function changed() {
  sessionStorage.outbox = JSON.stringify(outbox);
  draw();
  emit("record");
}

async function send() {
  if (sending) return;
  clearTimeout(retryTimer);
  sending = true;
  while (outbox.length && (await deliver(outbox[0]))) {
    outbox.shift();
    changed();
    emit("saved");
  }
  sending = false;
  if (outbox.length) retryTimer = setTimeout(send, RETRY_MS);
  draw();
}

/** Send one step. True if that was the end of it, and false if it must be sent again. */
async function deliver(step) {
  const { path, method, body, text } = step;
  try {
    const reply = await callApi(path, { method, body, headers: step.headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    savedAny = true;
    emit("reply", { step, reply });
  } catch (error) {
    if (!REFUSALS.includes(error.status)) {
      failure = error;
      return false;
    }
    refusals.push(`Not saved: ${text}. ${error.message}`);
  }
  failure = null;
  return true;
}

function giveUp() {
  // A step that is on its way cannot be called back.
  outbox.splice(sending ? 1 : 0);
  [failure, savedAny] = [null, false];
  changed();
}

function dismiss() {
  [refusals, savedAny] = [[], false];
  draw();
}

function failureText() {
  const names = outbox.slice(0, STEPS_NAMED).map((step) => step.text);
  if (outbox.length > STEPS_NAMED) names.push(`and ${outbox.length - STEPS_NAMED} more`);
  return `Not saved yet: ${names.join("; ")}. ${failure.message} Keep this tab open: it keeps trying.`;
}

function draw() {
  const trouble = Boolean(failure) || refusals.length > 0;
  const progress = outbox.length ? "Saving…" : savedAny ? "✓ Saved" : "";
  setText(byId("saved"), trouble ? "⚠ Not saved" : progress);
  byId("unsaved").hidden = !failure;
  setText(byId("unsaved-text"), failure ? `⚠ ${failureText()}` : "");
  byId("refused").hidden = !refusals.length;
  fill(byId("refused-text"), refusals.map((text) => el("p", {}, `⚠ ${text}`)));
}

export function setUp() {
  byId("unsaved-retry").addEventListener("click", send);
  byId("unsaved-discard").addEventListener("click", giveUp);
  byId("refused-close").addEventListener("click", dismiss);
  addEventListener("beforeunload", (event) => outbox.length && event.preventDefault());
  on("case", () => {
    savedAny = false;
    draw();
  });
  draw();
  send();
}
