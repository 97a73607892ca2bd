// Starts the page.

import * as advice from "./model/advice.js";
import { ask } from "./shared/api.js";
import * as attack from "./model/attack.js";
import * as cases from "./cases/list.js";
import * as concepts from "./concepts/list.js";
import { byId, complain, el, fill, setText } from "./shared/dom.js";
import * as input from "./cases/input.js";
import * as keys from "./keys.js";
import * as prediction from "./model/prediction.js";
import * as session from "./concepts/answers.js";
import { state, tell } from "./shared/state.js";
import * as upload from "./cases/upload.js";
import { modelTitle } from "./shared/format.js";

function setUpHeader({ data, models, notes, warnings }) {
  document.title = `${data} · conceptlever`;
  setText(byId("data-name"), data);
  fill(byId("model"), models.map(({ name }, i) => el("option", { value: name }, modelTitle(name, i))));
  byId("model-choice").hidden = models.length < 2;
  byId("model").addEventListener("change", ({ target }) => {
    state.model = target.value;
    tell("model");
  });
  fill(byId("notes"), notes.map((note) => el("li", {}, note)));
  byId("help").addEventListener("click", () => byId("guide").showModal());
  if (warnings.length) complain(new Error(warnings.join(" ")));
}

function openFromAddress() {
  if (location.hash) session.open(encodeURIComponent(location.hash.slice(1)));
}

async function start() {
  byId("trouble-close").addEventListener("click", () => (byId("trouble").hidden = true));
  state.about = await ask("about");
  state.model = state.about.models[0].name;
  setUpHeader(state.about);
  for (const part of [session, cases, input, prediction, concepts, advice, attack, upload, keys]) {
    part.setUp();
  }
  addEventListener("hashchange", openFromAddress);
  openFromAddress();
}

start().catch(complain);
