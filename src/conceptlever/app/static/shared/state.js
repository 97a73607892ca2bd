// The state that the parts of the page share, and the events that announce its changes.

import { letter } from "./format.js";

export const state = {
  about: null, // the reply of /api/about
  status: null, // the latest reply of /api/status
  model: null, // the name of the model whose lists and advice are shown
  case: null, // the open case
  record: null, // all that the server has for it: who answered what, and its reviewed class
  answers: new Map(), // its agreed answers, from concept to value; null is "can't tell"
  verdicts: [], // each model's output for it, before and after those answers
};

const bus = new EventTarget();

/**
 * Listen to one or more events, separated by spaces:
 * - "about", "status": that part of the state was renewed.
 * - "address": the address names another list or another case.
 * - "model": another model was chosen.
 * - "person": the name of the person at this browser changed.
 * - "case": another case was opened.
 * - "answers": the open case's agreed answers, or the models' outputs, changed.
 * - "record": `state.record` changed, or the steps that are waiting to be saved.
 * - "reply": the server confirmed a step. The step and the reply are passed.
 * - "saved": something was saved, so the status is out of date.
 * - "removed": the open case was removed.
 * - "reveal": a concept, whose name is passed, should be scrolled into view.
 * - "examples": the examples of a concept, whose name is passed, should be shown.
 */
export function on(events, listener) {
  for (const name of events.split(" ")) bus.addEventListener(name, (e) => listener(e.detail));
}

export const emit = (name, detail) => bus.dispatchEvent(new CustomEvent(name, { detail }));

/** "The model"; or, among several, "Model A". */
export function modelLabel(name = state.model) {
  const { models } = state.about;
  return models.length > 1 ? `Model ${letter(models.findIndex((m) => m.name === name))}` : "The model";
}

/** False for a model that takes answers, but predicts no concepts itself. */
export const readsConcepts = (verdict) => state.about.models.find((m) => m.name === verdict.model).reads_concepts;

/** The chosen model's output, as `{ model, before, after }`. */
export const chosenVerdict = () => state.verdicts.find((v) => v.model === state.model);
