// One concept: a button for each value, with the models' readings; and who answered what.

import { el, setShare, setText } from "../shared/dom.js";
import { letter, percent, readable, valueText } from "../shared/format.js";
import { chosenVerdict, emit, readsConcepts, state } from "../shared/state.js";
import { who } from "../team/person.js";
import { answer, takeBack } from "./answers.js";

// A probability that the answers moved by less than this gets no arrow.
const NOTICEABLE = 0.03;

const hasValue = (concept) => (state.answers.get(concept) ?? null) !== null;
/** An object's own entry, even under a name such as "constructor". */
const own = (object, key) => (Object.hasOwn(object, key) ? object[key] : undefined);

/** A model's reading of a concept. For an answered one, it is the reading that was overridden. */
const readingOf = (concept, { before, after }) => (hasValue(concept) ? before : after).concepts[concept];

/** A value's probability, with an arrow if answers to other concepts moved it. */
function probabilityText(concept, value, verdict) {
  const [was, now] = [verdict.before.concepts[concept][value], readingOf(concept, verdict)[value]];
  return percent(now) + (Math.abs(now - was) < NOTICEABLE ? "" : now > was ? "↑" : "↓");
}

/** "A 12% · B 30%", with a line break after every second one. */
const twoToALine = (texts) => texts.map((text, i) => (i === 0 ? "" : i % 2 ? " · " : "\n") + text).join("");

/** "12% → yes · first, you", followed by any other answers: "; second: no". */
function answersText(concept, given) {
  const [agreed, verdict] = [state.answers.get(concept), chosenVerdict()];
  const by = (value) => given.filter((one) => one.value === value).map((one) => who(one.person)).join(", ");
  const was = hasValue(concept) && readsConcepts(verdict) && percent(readingOf(concept, verdict)[agreed]);
  const others = [...new Set(given.map((one) => one.value))].filter((value) => value !== agreed);
  return [
    `${was ? `${was} → ` : ""}${valueText(agreed)} · ${by(agreed)}`,
    ...others.map((value) => `${by(value)}: ${valueText(value)}`),
  ].join("; ");
}

function reliabilityWarning(concept) {
  const { models } = state.about;
  const unreliableFor = models.flatMap((model, i) => (model.unreliable?.includes(concept) ? letter(i) : []));
  const by = unreliableFor.length < models.length ? ` by ${unreliableFor.join(", ")}` : "";
  return unreliableFor.length ? `⚠ read badly${by}` : "";
}

export class ConceptRow {
  constructor(concept, title) {
    const { name } = concept;
    Object.assign(this, { concept, title });
    this.choices = [...concept.values, null].map((value, place) => this.#choice(value, place));
    const buttons = this.choices.map(({ button }) => button);
    const tool = (kind, label, onclick) =>
      el(`button.icon.${kind}`, { title: label, "aria-label": label, tabindex: -1, onclick });
    this.eraser = tool("take-back", "Take back my answer", () => takeBack(name));
    [this.note, this.warning] = [el("span.who"), el("span.warn")];
    this.element = el(
      "div.concept",
      { role: "group", "aria-label": readable(name) },
      el("span.name", { title: name }, title),
      el("div.choices", {}, buttons.slice(0, -1)),
      el("div.tools", {}, this.eraser, tool("examples", "Examples", () => emit("examples", name)), buttons.at(-1)),
      el("p.note", {}, this.note, this.warning),
    );
  }

  #choice(value, place) {
    const figures = el("span.figure");
    const button = el(
      value === null ? "button.choice.unknown" : "button.choice",
      { tabindex: place ? -1 : 0, onclick: () => answer({ [this.concept.name]: value }) },
      el("span.value", {}, valueText(value)),
      " ",
      figures,
    );
    return { value, button, figures };
  }

  get answered() {
    return state.answers.has(this.concept.name);
  }

  /** The value that the chosen model finds likeliest; undefined if it predicts no concepts. */
  get likeliest() {
    if (!readsConcepts(chosenVerdict())) return undefined;
    const reading = readingOf(this.concept.name, chosenVerdict());
    return this.concept.values.reduce((a, b) => (reading[b] > reading[a] ? b : a));
  }

  /** `mine` is the result of `myAnswers`, which is worked out once for all rows. */
  draw(mine) {
    const [{ name }, { record }] = [this.concept, state];
    const given = own(record.people, name) ?? [];
    for (const { value, button } of this.choices) {
      button.setAttribute("aria-pressed", String(mine.get(name) === value));
      button.classList.toggle("waiting", mine.get(name) === value && own(record.mine, name) !== value);
      button.classList.toggle("theirs", given.some((one) => one.value === value && one.person !== record.me));
    }
    this.#drawReadings();
    const disputed = record.disputed.includes(name);
    const note = this.answered ? `${disputed ? "⚠ Disputed: " : ""}${answersText(name, given)}` : "";
    setText(this.note, (this.note.title = note));
    setText(this.warning, reliabilityWarning(name));
    this.element.classList.toggle("disputed", disputed);
    this.eraser.disabled = !mine.has(name);
  }

  #drawReadings() {
    const [{ name }, { likeliest }] = [this.concept, this];
    const prefix = (i) => (state.verdicts.length > 1 ? `${letter(i)}\u00a0` : "");
    for (const { value, button, figures } of this.choices.slice(0, -1)) {
      const each = (verdict, i) => (readsConcepts(verdict) ? prefix(i) + probabilityText(name, value, verdict) : []);
      setText(figures, twoToALine(state.verdicts.flatMap(each)));
      setShare(button, likeliest === undefined ? 0 : readingOf(name, chosenVerdict())[value]);
      button.classList.toggle("likeliest", value === likeliest);
    }
  }

  focus() {
    this.choices[0].button.focus({ preventScroll: true });
    this.element.scrollIntoView({ block: "nearest" });
  }
}
