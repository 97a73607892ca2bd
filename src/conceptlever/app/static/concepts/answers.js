// Opens a case, and saves its answers.

import { ask } from "../shared/api.js";
import { byId, complain, enable, onPress, setText, Unsaved } from "../shared/dom.js";
import { on, state, tell } from "../shared/state.js";

const REFRESH_MS = 4000;

// Requests go one at a time, so that quick clicks are saved in the order they were made.
let queue = Promise.resolve();
let unsaved = 0;
let wanted = null;
let shown = "";

function inTurn(job) {
  queue = queue.then(job).catch(complain);
}

function accept(standing) {
  const text = JSON.stringify(standing);
  if (text === shown) return;
  shown = text;
  state.answers = new Map(Object.entries(standing.answers));
  state.verdicts = standing.verdicts;
  state.canUndo = standing.can_undo;
  tell("standing");
}

export function open(id) {
  wanted = id;
  inTurn(async () => {
    if (wanted !== id) return;
    const [item, standing] = await Promise.all([ask(`cases/${id}`), ask(`cases/${id}/answers`)]);
    if (wanted !== id) return;
    [state.case, shown] = [item, ""];
    byId("case").hidden = byId("lever").hidden = false;
    setText(byId("saved"), "");
    tell("case");
    accept(standing);
  });
}

function save(path, method, body) {
  const { id } = state.case;
  unsaved += 1;
  setText(byId("saved"), "Saving…");
  inTurn(async () => {
    try {
      const standing = await ask(`cases/${id}/${path}`, { method, body });
      if (state.case.id === id) accept(standing);
      if (unsaved === 1) setText(byId("saved"), "✓ Saved");
      tell("saved");
    } catch (error) {
      setText(byId("saved"), "⚠ Not saved");
      throw new Unsaved(`Your last change may not be saved. ${error.message}`);
    } finally {
      unsaved -= 1;
    }
  });
}

/** Give an answer; or take it back, if it is the one that stands. */
export function toggle(concept, value) {
  const stands = state.answers.get(concept) === value;
  save("answers", "PATCH", stands ? { clear: [concept] } : { answers: { [concept]: value } });
}

export function undo() {
  if (state.case && (state.canUndo || unsaved)) save("undo", "POST");
}

/** Pick up what other people have answered meanwhile. */
async function refresh() {
  const [id, before] = [state.case?.id, queue];
  if (!id || unsaved || document.hidden) return;
  // A server that is away shows at the next click. Until then, there is nothing to lose.
  const standing = await ask(`cases/${id}/answers`).catch(() => null);
  if (standing && queue === before && state.case.id === id) accept(standing);
}

export function setUp() {
  onPress(byId("undo"), undo);
  // Only the answers in view, so that one which someone else has just given is not lost unseen.
  onPress(byId("reset"), () => save("answers", "PATCH", { clear: [...state.answers.keys()] }));
  on("standing", () => {
    enable(byId("undo"), state.canUndo);
    enable(byId("reset"), state.answers.size > 0);
  });
  setInterval(refresh, REFRESH_MS);
  addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
}
