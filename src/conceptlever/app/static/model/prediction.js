// What each model says, before the answers and after them.

import { byId, el, fill, setShare } from "../shared/dom.js";
import { percent, readable } from "../shared/format.js";
import { modelLabel, on, state } from "../shared/state.js";

function classProbability(name, { before, after }) {
  const [was, now] = [before, after].map((output) => percent(output.classes[name]));
  const earlier = was !== now && el("span.quiet", {}, `${was} → `);
  return el(
    "li",
    {},
    el("div.row", {}, el("span", { title: name }, readable(name)), el("span.figure", {}, earlier, now)),
    setShare(el("div.bar"), after.classes[name]),
  );
}

/** The likeliest classes, plus the class predicted before the answers and the recorded one. */
function classesToShow({ before, after }) {
  const most = state.verdicts.length > 1 ? 3 : 5;
  const kept = [before.prediction, state.case.label];
  return [...state.about.classes]
    .sort((a, b) => after.classes[b] - after.classes[a])
    .filter((name, place) => place < most || kept.includes(name));
}

function agreement(prediction) {
  if (state.case.label === null) return null;
  return prediction === state.case.label
    ? el("p.quiet", {}, "✓ agrees with the record")
    : el("p.warn", {}, "✗ differs from the record");
}

function card(verdict) {
  const name = state.verdicts.length > 1 ? ` (${verdict.model})` : "";
  return el(
    "div.verdict",
    {},
    el("h3.quiet", {}, `${modelLabel(verdict.model)}${name} says`),
    el("p.prediction", {}, readable(verdict.after.prediction)),
    agreement(verdict.after.prediction),
    el("ul.chances", {}, classesToShow(verdict).map((name) => classProbability(name, verdict))),
  );
}

/** One line that stays in view above the concepts, and that a screen reader speaks. */
function summary({ model, before, after }) {
  const name = after.prediction;
  const [was, now] = [before, after].map((o) => percent(o.classes[o.prediction]));
  const earlier = name !== before.prediction ? readable(before.prediction) : was !== now && was;
  return el(
    "span",
    {},
    `${modelLabel(model)} says `,
    el("strong", {}, readable(name)),
    `, ${now} sure `,
    earlier && el("span.quiet", {}, `(was ${earlier})`),
  );
}

export function setUp() {
  on("answers", () => {
    fill(byId("verdicts"), state.verdicts.map(card));
    fill(byId("summary"), state.verdicts.map(summary));
  });
}
