// The keyboard: arrows within the lists, and a few single keys.

import { step } from "./cases/list.js";
import { undo } from "./concepts/answers.js";
import { byId } from "./shared/dom.js";

const SHORTCUTS = new Map([
  ["/", () => byId("concept-search").select()],
  ["u", undo],
  ["n", () => step(1)],
  ["p", () => step(-1)],
]);
const DOWN = { ArrowDown: 1, ArrowUp: -1 };
const RIGHT = { ArrowRight: 1, ArrowLeft: -1 };

/** Where the up and down arrows stop: the search box, then each visible family and concept. */
function conceptStops() {
  const inView = (stop) =>
    !stop.closest("[hidden]") && (stop.matches("summary") || !stop.closest("details:not([open])"));
  const stops = byId("concepts").querySelectorAll("summary, .choice:first-child");
  return [byId("concept-search"), ...[...stops].filter(inView)];
}

/** The element to which an arrow key leads, if any. */
function destination(from, key) {
  const choices = [...(from.closest(".concept")?.querySelectorAll(".choice") ?? [])];
  if (key in RIGHT) return choices[choices.indexOf(from) + RIGHT[key]];
  if (!(key in DOWN)) return null;
  const stops = from.matches("#cases a") ? [...byId("cases").querySelectorAll("a")] : conceptStops();
  const place = stops.indexOf(choices[0] ?? from);
  return place >= 0 && stops[place + DOWN[key]];
}

function press(event) {
  const { target, key } = event;
  if (event.altKey || event.ctrlKey || event.metaKey || target.closest("dialog")) return;
  const next = destination(target, key);
  const typing = target.matches("input:not([type=checkbox]), select, textarea");
  if (next) next.focus();
  else if (!typing && SHORTCUTS.has(key)) SHORTCUTS.get(key)();
  else return;
  event.preventDefault();
}

export function setUp() {
  addEventListener("keydown", press);
  // The address's fragment names the open case, so this link must not change it.
  document.querySelector(".skip").addEventListener("click", (event) => {
    event.preventDefault();
    byId("concept-search").focus();
  });
}
