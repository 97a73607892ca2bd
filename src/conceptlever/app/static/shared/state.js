// What the parts of the page share, and how they hear of changes.

import { letter } from "./format.js";

export const state = {
  about: null,
  model: null, // the name of the model whose lists and advice are shown
  case: null,
  answers: new Map(), // concept to value; null is "can't tell"
  verdicts: [],
  canUndo: false,
};

const bus = new EventTarget();

/**
 * Events: "about", "model", "case" (another was opened), "standing" (its answers or verdicts
 * changed), "saved" (so the list is out of date), and "reveal" (with a concept's name).
 */
export function on(events, listener) {
  for (const name of events.split(" ")) bus.addEventListener(name, (e) => listener(e.detail));
}

export const tell = (name, detail) => bus.dispatchEvent(new CustomEvent(name, { detail }));

/** "The model"; or, among several, "Model A". */
export function who(name = state.model) {
  const { models } = state.about;
  return models.length > 1 ? `Model ${letter(models.findIndex((m) => m.name === name))}` : "The model";
}

export const chosenVerdict = () => state.verdicts.find((v) => v.model === state.model);
