// The list of concepts and its search. Concepts that share a name before "::" form a family.

import { LatestRequest } from "../shared/api.js";
import { byId, el, fill, setText, showError } from "../shared/dom.js";
import { readable } from "../shared/format.js";
import { on, state } from "../shared/state.js";
import { myAnswers } from "./answers.js";
import { ConceptRow } from "./row.js";

// With more concepts than this, the families start closed.
const MAX_EXPANDED = 40;

const rows = new Map();
const families = [];
const searchRequest = new LatestRequest();
let found = null; // the reply to the search; null while the box is empty
let searching; // the promise of that reply

function row(concept, title) {
  rows.set(concept.name, new ConceptRow(concept, readable(title)));
  return rows.get(concept.name);
}

function family(name, concepts) {
  if (concepts.length === 1) return row(concepts[0], concepts[0].name).element;
  const members = concepts.map((c) => row(c, c.name.slice(name.length + 2) || name));
  const overview = el("span.quiet");
  const heading = el("summary", {}, el("span", {}, readable(name)), " ", overview);
  const element = el("details.family", {}, heading, members.map((member) => member.element));
  element.open = state.about.concepts.length <= MAX_EXPANDED;
  // The rows of a closed family are not drawn, which saves most of the work. So draw on opening.
  element.addEventListener("toggle", draw);
  families.push({ element, members, overview });
  return element;
}

/** For a family's heading: the members that seem present, and how many are answered. */
function overviewOf(members) {
  const present = members.filter((m) => (state.answers.get(m.concept.name) ?? m.likeliest) === "yes");
  const answered = members.filter((member) => member.answered).length;
  const disputed = members.some((member) => state.record.disputed.includes(member.concept.name));
  const parts = [disputed && "⚠ disputed", answered && `✓ ${answered} answered`, present.map((m) => m.title).join(", ")];
  return parts.filter(Boolean).join(" · ");
}

function draw() {
  if (!state.record) return;
  const mine = myAnswers();
  for (const { members, overview } of families) setText(overview, overviewOf(members));
  for (const one of rows.values()) if (!one.element.closest("details:not([open])")) one.draw(mine);
}

function nearestText(guesses) {
  const quoted = (words) => words.map((word) => `“${word}”`).join(" or ");
  const taken = Object.entries(guesses).map(([typed, words]) => `${quoted(words)} for “${typed}”`);
  return `No exact match. These are the nearest${taken.length ? `, with ${taken.join(" and ")}` : ""}.`;
}

function filter() {
  const onlyAnswered = byId("only-answered").checked;
  for (const [name, one] of rows) {
    one.element.hidden = (found && !found.names.includes(name)) || (onlyAnswered && !one.answered);
  }
  for (const { element, members } of families) {
    element.hidden = members.every((member) => member.element.hidden);
    element.open = !element.hidden && (Boolean(found) || onlyAnswered || rows.size <= MAX_EXPANDED);
  }
  const none = [...rows.values()].every((one) => one.element.hidden);
  const nearest = found?.complete === false && nearestText(found.guesses);
  setText(byId("legend"), none ? "No concept matches." : nearest || legend());
  byId("legend").className = nearest ? "warn" : "quiet";
  draw();
}

async function search() {
  const text = byId("concept-search").value.trim();
  searchRequest.cancel();
  try {
    found = text ? await searchRequest.send("concepts", { query: { search: text } }) : null;
    filter();
  } catch (error) {
    showError(error, search);
  }
}

/** Enter in the search box leads to the first concept found. */
async function focusFirstFound() {
  await searching;
  const first = [...rows.values()].find((one) => !one.element.hidden);
  if (first) reveal(first.concept.name);
}

function reveal(name) {
  const one = rows.get(name);
  if (one.element.hidden) {
    [byId("concept-search").value, byId("only-answered").checked] = ["", false];
    search();
  }
  one.element.closest("details")?.setAttribute("open", "");
  draw();
  one.focus();
}

function legend() {
  return state.about.models.some((model) => model.reads_concepts)
    ? "Choose what you see. Percentages are a model’s own reading; ↑ ↓ mark those that answers moved."
    : "Choose what you see. The model does not read concepts by itself.";
}

export function setUp() {
  const grouped = Map.groupBy(state.about.concepts, (concept) => concept.family);
  fill(byId("concepts"), [...grouped].map(([name, concepts]) => family(name, concepts)));
  setText(byId("legend"), legend());
  byId("concept-search").addEventListener("input", () => (searching = search()));
  byId("concept-search").addEventListener("keyup", ({ key }) => key === "Enter" && focusFirstFound());
  byId("only-answered").addEventListener("change", filter);
  // A row whose answer is taken back stays until the next case, so that the others do not move.
  on("case", () => byId("only-answered").checked && queueMicrotask(filter));
  on("about model record", draw);
  on("reveal", reveal);
}
