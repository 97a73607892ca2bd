// Which concepts to check next, and which answers would give another class (what-if).

import { LatestRequest } from "../shared/api.js";
import { byId, el, fill, showError } from "../shared/dom.js";
import { count, percent, readable } from "../shared/format.js";
import { chosenVerdict, emit, modelLabel, on, state } from "../shared/state.js";

const MOVES_SHOWN = 5;
// Suggestions cost far more than an edit, so they wait until the clicking pauses.
const PAUSE_MS = 150;

const [suggestionsRequest, whatIfRequest] = [new LatestRequest(), new LatestRequest()];
let timer;

const conceptLink = (name) =>
  el("button.link", { title: name, onclick: () => emit("reveal", name) }, readable(name));

async function showSuggestions() {
  const query = { model: state.model };
  const found = await suggestionsRequest.send(`cases/${state.case.id}/suggestions`, { query });
  const links = found.map(({ concept }) => conceptLink(concept));
  const done = el("span.quiet", {}, "Every concept is answered.");
  fill(byId("suggestions"), el("strong", {}, "Check next:"), links.length ? links : done);
  byId("no-lever").hidden = found[0]?.expected_change !== 0;
}

function proposedAnswer({ concept, value }) {
  return el("li", {}, conceptLink(concept), " is ", el("strong", {}, readable(value)));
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

function describeWhatIf(result, target) {
  const name = el("strong", {}, readable(target));
  if (result.status === "already") return el("p", {}, modelLabel(), " says ", name, " already.");
  if (result.status === "not_found") {
    return el("p", {}, "The search found no answers that make the model say ", name, ".");
  }
  const items = result.answers.map(proposedAnswer);
  const rest = items.splice(MOVES_SHOWN);
  const given = `${percent(result.probability)} sure, after ${count(result.answers.length, "answer")}`;
  return [
    el("p", {}, modelLabel(), " would say ", name, `, ${given}:`),
    el("ul", {}, items),
    rest.length > 0 && el("details", {}, el("summary", {}, `${rest.length} more`), el("ul", {}, rest)),
    el("p.quiet", {}, "These are the fewest answers that the search found. They are not saved."),
  ];
}

async function showWhatIf() {
  const target = byId("target").value;
  const query = { target, model: state.model };
  fill(byId("what-if"), el("p.quiet", {}, "Searching…"));
  try {
    const result = await whatIfRequest.send(`cases/${state.case.id}/what-if`, { query });
    fill(byId("what-if"), describeWhatIf(result, target), result.nudge && describeShift(result.nudge));
  } catch (error) {
    if (error.name !== "AbortError") fill(byId("what-if"), el("p.notice", {}, error.message));
  }
}

/** The class that one would most likely ask about: the recorded one, or else the runner-up. */
function proposeTarget() {
  const { prediction, classes } = chosenVerdict().after;
  const others = state.about.classes.filter((name) => name !== prediction);
  const second = others.sort((a, b) => classes[b] - classes[a])[0];
  byId("target").value = others.includes(state.case.label) ? state.case.label : second;
}

export function setUp() {
  let picked = false;
  fill(byId("target"), state.about.classes.map((value) => el("option", { value }, readable(value))));
  byId("target").addEventListener("change", () => (picked = true));
  byId("what-if-form").addEventListener("submit", (event) => {
    event.preventDefault();
    showWhatIf();
  });
  on("case", () => {
    picked = false;
    fill(byId("suggestions"), el("strong", {}, "Check next:"), el("span.quiet", {}, "…"));
  });
  on("answers model", () => {
    if (!state.case) return;
    if (!picked) proposeTarget();
    whatIfRequest.cancel();
    fill(byId("what-if"));
    suggestionsRequest.cancel();
    clearTimeout(timer);
    timer = setTimeout(() => showSuggestions().catch(showError), PAUSE_MS);
  });
}
