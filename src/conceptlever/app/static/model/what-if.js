// Which answers would give another class. The list stays while they are entered.

import { LatestRequest } from "../shared/api.js";
import { byId, el, fill, setShare } from "../shared/dom.js";
import { count, percent, readable } from "../shared/format.js";
import { chosenVerdict, modelLabel, on, state } from "../shared/state.js";
import { conceptLink } from "../why/links.js";

const MOVES_SHOWN = 5;
const CLASSES_SHOWN = 3;

const request = new LatestRequest();
// The list on show: { target, answers, nudge, output, previewing }. `output` is the model's, with
// these answers on top of the saved ones.
let list = null;
let targetIsPicked = false;

const isEntered = ({ concept, value }) => state.answers.get(concept) === value;
const overrules = (answer) => state.answers.get(answer.concept) != null && !isEntered(answer);
const show = (...content) => fill(byId("what-if"), content);

function proposedAnswer(answer) {
  const saved = state.answers.get(answer.concept);
  return el(
    "li",
    {},
    conceptLink(answer.concept),
    " is ",
    el("strong", {}, readable(answer.value)),
    isEntered(answer) && el("span.quiet", {}, " ✓ entered"),
    overrules(answer) && el("span.overrules", {}, ` ⚠ overrules the saved answer “${readable(saved)}”`),
    saved === null && el("span.overrules", {}, " ⚠ was answered “can’t tell”"),
  );
}

function headline({ target, answers, output }) {
  const { prediction, classes } = output;
  const says = [el("strong", {}, readable(prediction)), `, ${percent(classes[prediction])} sure`];
  if (prediction !== target) {
    return el("p", {}, "After the answers saved since, this list gives ", says, ". Press “Find out” again.");
  }
  if (answers.every(isEntered)) return el("p", {}, `All are entered. ${modelLabel()} says `, says, ".");
  return el("p", {}, `${modelLabel()} would say `, says, `, after ${count(answers.length, "answer")}:`);
}

/** The likeliest classes, now and with the whole list. */
function preview({ output }) {
  const now = chosenVerdict().after;
  const names = [...state.about.classes]
    .sort((a, b) => output.classes[b] - output.classes[a])
    .filter((name, place) => place < CLASSES_SHOWN || name === now.prediction);
  const line = (name) => {
    const figure = el("span.figure", {}, `${percent(now.classes[name])} → ${percent(output.classes[name])}`);
    return el("li", {}, el("div.row", {}, readable(name), figure), setShare(el("div.bar"), output.classes[name]));
  };
  const caption = el("p.quiet", {}, "Now, and with the whole list. Nothing is saved.");
  return el("div.preview", {}, caption, el("ul.chances", {}, names.map(line)));
}

/** The smallest change of the concept probabilities that gives the wanted class. */
function describeShift({ moves }) {
  const move = ({ name, before, after }) =>
    el("li", {}, `${readable(name)}: ${percent(before)} → ${percent(after)}`);
  const more = moves.length - MOVES_SHOWN;
  return [
    el("p", {}, "The smallest shift of the percentages that would do it:"),
    el("ul", {}, moves.slice(0, MOVES_SHOWN).map(move), more > 0 && el("li", {}, count(more, "smaller shift"))),
  ];
}

function draw() {
  const shown = preview(list);
  shown.hidden = !list.previewing;
  const toggle = ({ currentTarget }) => {
    list.previewing = shown.hidden;
    shown.hidden = !list.previewing;
    currentTarget.ariaExpanded = list.previewing;
  };
  show(
    headline(list),
    el("ul.proposed", {}, list.answers.map(proposedAnswer)),
    el("p.quiet", {}, "These are the fewest answers that the search found. Enter only what you see."),
    el(
      "div.actions",
      {},
      el("button", { onclick: toggle, "aria-expanded": list.previewing }, "Preview"),
      list.answers.some(overrules) && el("button", { onclick: () => search(true) }, "Keep the saved answers"),
    ),
    shown,
    list.nudge && describeShift(list.nudge),
  );
}

/** The reply; or null if the request was cancelled, or its error is now on show. */
async function ask(path, options) {
  try {
    return await request.send(`cases/${state.case.id}/${path}`, options);
  } catch (error) {
    if (error.name !== "AbortError") show(el("p.notice", {}, error.message));
    return null;
  }
}

/** Try the list on top of the answers that are saved now. */
async function tryList() {
  const body = { answers: Object.fromEntries(list.answers.map(({ concept, value }) => [concept, value])) };
  const output = await ask("preview", { method: "POST", query: { model: state.model }, body });
  if (!output) return;
  list.output = output;
  draw();
}

async function search(keep) {
  const target = byId("target").value;
  [list, targetIsPicked] = [null, true];
  show(el("p.quiet", {}, "Searching…"), el("progress", { "aria-label": "Searching" }));
  const found = await ask("what-if", { query: { target, keep, model: state.model } });
  const name = el("strong", {}, readable(target));
  if (found?.status === "already") show(el("p.no-list", {}, modelLabel(), " says ", name, " already."));
  if (found?.status === "not_found") {
    const which = keep ? "further answers" : "answers";
    const text = el("p.no-list", {}, `The search found no ${which} that make the model say `, name, ".");
    show(text, found.nudge && describeShift(found.nudge));
  }
  if (found?.status !== "solved") return;
  list = { target, answers: found.answers, nudge: found.nudge, previewing: false };
  await tryList();
}

/** The class that one would most likely ask about: the recorded one, or else the runner-up. */
function proposeTarget() {
  if (targetIsPicked || !state.verdicts.length) return;
  const { prediction, classes } = chosenVerdict().after;
  const others = state.about.classes.filter((name) => name !== prediction);
  const second = others.sort((a, b) => classes[b] - classes[a])[0];
  byId("target").value = others.includes(state.case.label) ? state.case.label : second;
}

export function setUp() {
  fill(byId("target"), state.about.classes.map((value) => el("option", { value }, readable(value))));
  byId("target").addEventListener("change", () => (targetIsPicked = true));
  byId("what-if-form").addEventListener("submit", (event) => {
    event.preventDefault();
    search(false);
  });
  on("case", () => (targetIsPicked = false));
  on("case model", () => {
    request.cancel();
    list = null;
    show();
  });
  on("answers model", proposeTarget);
  on("answers", () => {
    // A sentence without a list, and the shift, held only for the answers of that time.
    if (byId("what-if").querySelector(".no-list")) show();
    if (!list) return;
    list.nudge = null;
    tryList();
  });
}
