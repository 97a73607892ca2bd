// What to check next, and what would make the case another class.

import { Latest } from "../shared/api.js";
import { byId, complain, el, fill } from "../shared/dom.js";
import { chosenVerdict, on, state, tell, who } from "../shared/state.js";
import { count, percent, readable } from "../shared/format.js";

const MOVES_SHOWN = 5;
// Suggestions cost far more than an edit, so they wait until the clicking pauses.
const PAUSE_MS = 150;

const [suggesting, supposing] = [new Latest(), new Latest()];
let timer;

const conceptLink = (name) =>
  el("button.link", { title: name, onclick: () => tell("reveal", name) }, readable(name));

async function suggest() {
  const query = { model: state.model };
  const found = await suggesting.ask(`cases/${state.case.id}/suggestions`, { query });
  const links = found.map(({ concept }) => conceptLink(concept));
  const done = el("span.quiet", {}, "Every concept is answered.");
  fill(byId("suggestions"), el("strong", {}, "Check next:"), links.length ? links : done);
  byId("no-lever").hidden = found[0]?.expected_change !== 0;
}

function setting({ concept, value }) {
  return el("li", {}, conceptLink(concept), " is ", el("strong", {}, readable(value)));
}

function nudge({ moves }) {
  const move = ({ name, before, after }) =>
    el("li", {}, `${readable(name)}: ${percent(before)} → ${percent(after)}`);
  const more = moves.length - MOVES_SHOWN;
  return [
    el("p", {}, "The smallest shift of the percentages that would do it:"),
    el("ul", {}, moves.slice(0, MOVES_SHOWN).map(move), more > 0 && el("li", {}, count(more, "smaller shift"))),
  ];
}

function inWords(result, target) {
  const name = el("strong", {}, readable(target));
  if (result.status === "already") return el("p", {}, who(), " says ", name, " already.");
  if (result.status === "not_found") {
    return el("p", {}, "The search found no answers that make the model say ", name, ".");
  }
  const items = result.answers.map(setting);
  const rest = items.splice(MOVES_SHOWN);
  const given = `${percent(result.probability)} sure, after ${count(result.answers.length, "answer")}`;
  return [
    el("p", {}, who(), " would say ", name, `, ${given}:`),
    el("ul", {}, items),
    rest.length > 0 && el("details", {}, el("summary", {}, `${rest.length} more`), el("ul", {}, rest)),
    el("p.quiet", {}, "These are the fewest answers that the search found. They are not saved."),
  ];
}

async function suppose() {
  const target = byId("target").value;
  const query = { target, model: state.model };
  fill(byId("what-if"), el("p.quiet", {}, "Searching…"));
  try {
    const result = await supposing.ask(`cases/${state.case.id}/what-if`, { query });
    fill(byId("what-if"), inWords(result, target), result.nudge && nudge(result.nudge));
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
    suppose();
  });
  on("case", () => {
    picked = false;
    fill(byId("suggestions"), el("strong", {}, "Check next:"), el("span.quiet", {}, "…"));
  });
  on("standing model", () => {
    if (!state.case) return;
    if (!picked) proposeTarget();
    supposing.cancel();
    fill(byId("what-if"));
    suggesting.cancel();
    clearTimeout(timer);
    timer = setTimeout(() => suggest().catch(complain), PAUSE_MS);
  });
}
