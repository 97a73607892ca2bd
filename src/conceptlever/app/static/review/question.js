// In the review queue: the one question to answer now, or else that the case is done.

import { myAnswers } from "../concepts/answers.js";
import { ConceptRow } from "../concepts/row.js";
import { inQueue } from "../shared/address.js";
import { LatestRequest } from "../shared/api.js";
import { byId, el, fill, showError } from "../shared/dom.js";
import { percent, readable, valueText } from "../shared/format.js";
import { emit, on, state } from "../shared/state.js";
import { outbox } from "../team/steps.js";

// A question stays this long after its answer, so that a double click cannot answer the next one.
const LINGER_MS = 450;
// The card has room for the concept with the most values, up to this many lines of buttons.
const MOST_LINES = 4;
// It also needs room to say that the case is done.
const LEAST_LINES = 1.5;
const NO_QUESTION_LEFT = "No question is left. Check or give the class, if you know it.";

const request = new LatestRequest();
let row = null; // the question on show
let shown = ""; // stands for what the card shows, so that the same is not drawn again
let answeredAt = -Infinity;
let timer;

export const hasQuestion = () => inQueue() && row !== null;
export const isDone = () => inQueue() && !outbox.length && byId("question").classList.contains("done");

/** Give the question's answer number `place`, from 1. Number 0 is "can't tell". */
export function answerByNumber(place) {
  const choice = place ? row.choices.slice(0, -1)[place - 1] : row.choices.at(-1);
  byId("question").focus({ preventScroll: true });
  choice?.button.click();
}

export const showExamples = () => emit("examples", row.concept.name);

function show(content, { question = null, done = false, unsure = false } = {}) {
  const card = byId("question");
  const focused = card.contains(document.activeElement);
  row = question;
  fill(card, content);
  card.classList.toggle("done", done);
  card.classList.toggle("unsure", unsure);
  byId("onward").classList.toggle("primary", done);
  if (focused) card.focus({ preventScroll: true });
  row?.draw(myAnswers());
}

/** The card ends with the answers, so that a slip of the finger is seen before the next case. */
function message(title, ...lines) {
  const answers = [...state.answers].map(([name, value]) => `${readable(name)}: ${valueText(value)}`).join(" · ");
  return el("div.message", {}, el("h2", {}, title), lines.map((line) => el("p", {}, line)), el("p.quiet.given", { title: answers }, answers));
}

function outcome(review, unsure) {
  const { after } = state.verdicts.find(({ model }) => model === state.status.queue.model) ?? state.verdicts[0];
  const modelSays = `${readable(after.prediction)}, ${percent(after.classes[after.prediction])} sure`;
  const reviewed = readable(state.record.reviewed_class ?? "");
  if (review === "checked") return message("✓ Checked", reviewed);
  if (review === "given") return message("✓ Class given", reviewed);
  if (unsure) return message("Settled, but not sure", modelSays, NO_QUESTION_LEFT);
  return message(review === "settled" ? "✓ Settled" : "No question for this case", modelSays);
}

function draw({ review, question, unsure }) {
  const key = JSON.stringify(question ?? [review, state.record.revision]);
  if (key === shown) return;
  shown = key;
  if (question === null) return show(outcome(review, unsure), { done: true, unsure });
  const next = new ConceptRow(state.about.concepts.find(({ name }) => name === question), readable(question));
  show(next.element, { question: next });
}

const waitingText = (queue) => (queue.state === "none" ? queue.note : "Working out which cases need a person…");

async function ask() {
  const { queue } = state.status;
  if (queue.state !== "ready") return show(el("p.message.quiet", {}, waitingText(queue)));
  try {
    draw(await request.send(`cases/${state.case.id}/question`));
  } catch (error) {
    showError(error, update);
  }
}

function cancel() {
  clearTimeout(timer);
  request.cancel();
}

function update() {
  cancel();
  if (!state.record) return;
  row?.draw(myAnswers());
  // The next question depends on every answer so far, so it waits until they are saved.
  if (inQueue() && !outbox.length) timer = setTimeout(ask, answeredAt + LINGER_MS - performance.now());
}

function reset() {
  cancel();
  [shown, answeredAt] = ["", -Infinity];
  show(null);
}

export function setUp() {
  const mostValues = Math.max(...state.about.concepts.map(({ values }) => values.length));
  byId("question").style.setProperty("--lines", Math.min(MOST_LINES, Math.max(LEAST_LINES, Math.ceil(mostValues / 2))));
  byId("question").addEventListener("click", ({ target }) => {
    if (target.closest(".choice")) answeredAt = performance.now();
  });
  let queueState; // as last seen; false outside the queue
  const followQueue = () => {
    const now = inQueue() && state.status.queue.state;
    if (now === queueState) return;
    queueState = now;
    byId("question").hidden = !now;
    reset();
    update();
  };
  on("address status", followQueue);
  on("case", () => {
    reset();
    if (inQueue()) byId("question").scrollIntoView({ block: "nearest" });
  });
  on("record", update);
  on("about model", () => row?.draw(myAnswers()));
  followQueue();
}
