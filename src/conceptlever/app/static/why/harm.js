// Warns of a model that true answers make worse.

import { callApi, sleep } from "../shared/api.js";
import { byId, el, fill, showError } from "../shared/dom.js";
import { count } from "../shared/format.js";
import { modelLabel, state } from "../shared/state.js";

const POLL_MS = 1500;

const points = (share) => Math.abs(100 * share).toFixed(1);

async function finishedCheck(model) {
  for (;;) {
    const check = await callApi("lever", { query: { model } });
    if (check.status !== "pending") return check;
    await sleep(POLL_MS);
  }
}

function warning(model, { cases, before, after, low, high }) {
  return el(
    "span",
    {},
    el("strong", {}, `⚠ ${modelLabel(model)} gets worse with true answers. `),
    `On ${count(cases, "validation case")} they take it from ${points(before)}% right to ${points(after)}% `,
    `(a loss of ${points(high)} to ${points(low)} points, with 95% confidence). `,
    "Do not rely on the class that it gives after answers. ",
  );
}

export function setUp() {
  const warnings = [];
  for (const [place, { name }] of state.about.models.entries()) {
    const show = (check) => {
      if (check.status !== "harms") return;
      warnings[place] = warning(name, check);
      fill(byId("harm"), warnings);
      byId("harm").hidden = false;
    };
    const failed = (error) => showError(new Error(`It could not be checked whether answers help. ${error.message}`));
    finishedCheck(name).then(show, failed);
  }
}
