// Opens the case that the address names, and keeps its record up to date.

import { address, go } from "../shared/address.js";
import { callApi, LatestRequest } from "../shared/api.js";
import { byId, hideError, showError } from "../shared/dom.js";
import { emit, on, state } from "../shared/state.js";

const [caseRequest, recordRequest] = [new LatestRequest(), new LatestRequest()];
let wantedId; // the case that was asked for last, which may still be loading
let failure; // the error about the last case that could not be opened
let refreshing = false;

const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

/** Show a record from the server, unless a newer one is on show. */
function accept(id, record) {
  const shown = state.record;
  if (id !== state.case?.id || record.revision < shown?.revision) return;
  const differs = (...fields) => fields.some((field) => !same(record[field], shown?.[field]));
  state.record = record;
  if (differs("answers", "verdicts")) {
    state.answers = new Map(Object.entries(record.answers));
    state.verdicts = record.verdicts;
    emit("answers");
  }
  if (differs("people", "classes", "me")) emit("record");
}

async function open(id) {
  const [item, record] = await Promise.all([
    caseRequest.send(`cases/${id}`),
    recordRequest.send(`cases/${id}/answers`),
  ]);
  [state.case, state.record] = [item, null];
  byId("case").hidden = byId("lever").hidden = false;
  byId("no-case").hidden = true;
  emit("case");
  accept(id, record);
}

async function follow() {
  const id = address().case;
  if (id === wantedId) return;
  wantedId = id;
  caseRequest.cancel();
  recordRequest.cancel();
  const loading = Boolean(id) && id !== state.case?.id;
  byId("main").ariaBusy = String(loading);
  if (!loading) return;
  try {
    await open(id);
    hideError(failure);
    byId("main").ariaBusy = "false";
  } catch (error) {
    if (wantedId !== id || error.name === "AbortError") return;
    // The address goes back to the case on show, so that the failed one can be chosen again.
    go({ case: state.case?.id }, { replace: true });
    const retry = error.status !== 404 && (() => go({ case: id }));
    failure = new Error(`The case could not be opened. ${error.message}`);
    showError(failure, retry);
  }
}

/** Pick up what others have answered meanwhile. A failure is made up for at the next poll. */
async function refresh() {
  const { record, status } = state;
  if (!record || refreshing || (record.revision >= status.revision && record.me === status.me)) return;
  refreshing = true;
  const { id } = state.case;
  const fresh = await callApi(`cases/${id}/answers`).catch(() => null);
  refreshing = false;
  if (fresh) accept(id, fresh);
}

export function setUp() {
  on("address", follow);
  on("status", refresh);
  on("reply", ({ step, reply }) => {
    if (step.caseId) accept(step.caseId, reply);
    else if (reply.answers) accept(reply.step.case, reply.answers);
  });
  follow();
}
