// Shows the open case's input, with its recorded class and its split.

import { byId, el, fill, picture, setText } from "../shared/dom.js";
import { number, readable, shortTitle } from "../shared/format.js";
import { on, state } from "../shared/state.js";

const SPLITS = { train: "training case", val: "validation case", test: "test case" };
const NUMBERS_SHOWN = 1000;

const VIEWS = {
  image: (item) => picture(`api/cases/${item.id}/image`, `The image ${item.title}`),
  text: (item) => el("blockquote", { tabindex: 0 }, item.text),
  numbers: (item) => {
    const cell = (value, k) =>
      el("div.row", {}, el("dt", {}, state.about.columns[k]), el("dd", {}, number(value, 7)));
    const more = item.numbers.length - NUMBERS_SHOWN;
    return [
      el("dl.numbers", { tabindex: 0 }, item.numbers.slice(0, NUMBERS_SHOWN).map(cell)),
      more > 0 && el("p.quiet", {}, `And ${more} more numbers.`),
    ];
  },
};

function draw() {
  const item = state.case;
  setText(byId("case-title"), shortTitle(item));
  byId("case-title").title = item.title;
  const label = item.label === null ? "No class on record" : `Recorded as ${readable(item.label)}`;
  const facts = [label, item.uploaded ? "added here" : SPLITS[item.split]];
  setText(byId("case-facts"), facts.filter(Boolean).join(" · "));
  fill(byId("input"), VIEWS[state.about.kind](item));
  // On a small screen the image scrolls out of sight, so a thumbnail stays above the concepts.
  fill(byId("reminder"), state.about.kind === "image" && VIEWS.image(item));
}

export function setUp() {
  byId("overview").className = state.about.kind;
  on("case", draw);
}
