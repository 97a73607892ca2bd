// The list of concepts and its search. Concepts that share a name before "::" form a family.

import { byId, el, fill, setText } from "../shared/dom.js";
import { readable } from "../shared/format.js";
import { on, state } from "../shared/state.js";
import { ConceptRow } from "./row.js";

// With more concepts than this, the families start closed.
const MAX_EXPANDED = 40;

const rows = new Map();
const families = [];

function row(concept, title) {
  rows.set(concept.name, new ConceptRow(concept, readable(title)));
  return rows.get(concept.name);
}

function family(name, concepts) {
  if (concepts.length === 1) return row(concepts[0], concepts[0].name).element;
  const members = concepts.map((c) => row(c, c.name.slice(name.length + 2) || name));
  const overview = el("span.quiet");
  const heading = el("summary", {}, readable(name), " ", overview);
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
  const parts = [present.map((m) => m.title).join(", "), answered && `✓ ${answered} answered`];
  return parts.filter(Boolean).join(" · ");
}

function draw() {
  if (!state.verdicts.length) return;
  for (const { members, overview } of families) setText(overview, overviewOf(members));
  for (const one of rows.values()) if (!one.element.closest("details:not([open])")) one.draw();
}

function filter() {
  const words = byId("concept-search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const onlyAnswered = byId("only-answered").checked;
  for (const one of rows.values()) {
    const found = words.every((word) => one.searchText.includes(word));
    one.element.hidden = !found || (onlyAnswered && !one.answered);
  }
  for (const { element, members } of families) {
    element.hidden = members.every((member) => member.element.hidden);
    element.open = !element.hidden && (words.length > 0 || onlyAnswered || rows.size <= MAX_EXPANDED);
  }
  byId("no-concepts").hidden = [...rows.values()].some((one) => !one.element.hidden);
  draw();
}

function reveal(name) {
  const one = rows.get(name);
  if (one.element.hidden) {
    [byId("concept-search").value, byId("only-answered").checked] = ["", false];
    filter();
  }
  one.element.closest("details")?.setAttribute("open", "");
  draw();
  one.focus();
}

function legend() {
  return state.about.models.some((model) => model.reads_concepts)
    ? "Choose what you see. Each percentage is a model’s own reading; ↑ and ↓ show which your answers moved."
    : "Choose what you see. The model does not read concepts by itself.";
}

export function setUp() {
  const grouped = new Map(state.about.concepts.map((concept) => [concept.family, []]));
  for (const concept of state.about.concepts) grouped.get(concept.family).push(concept);
  fill(byId("concepts"), [...grouped].map(([name, concepts]) => family(name, concepts)));
  byId("concepts").classList.toggle("several", state.about.models.length > 1);
  setText(byId("legend"), legend());
  byId("concept-search").addEventListener("input", filter);
  byId("only-answered").addEventListener("change", filter);
  on("answers", () => (byId("only-answered").checked ? filter() : draw()));
  on("about model", draw);
  on("reveal", reveal);
}
