// Each concept's contribution to the leading class against the next, as bars.

import { LatestRequest } from "../shared/api.js";
import { byId, el, fill, setShare } from "../shared/dom.js";
import { count, percent, readable } from "../shared/format.js";
import { chosenVerdict, modelLabel, on, readsConcepts, state } from "../shared/state.js";
import { conceptLink } from "./links.js";

const ROWS_SHOWN = 6;
// A figure below this rounds to 0.00.
const NEGLIGIBLE = 0.005;
// The bars cost more than an edit, so they wait until the clicking pauses.
const PAUSE_MS = 150;

const request = new LatestRequest();
let allShown = false;

const signed = (value) => `${value <= -NEGLIGIBLE ? "−" : "+"}${Math.abs(value).toFixed(2)}`;
const total = ({ reading, answer }) => reading + answer;

/** The answer; or else the value that the model finds likeliest, if it reads concepts. */
function valueOf(concept) {
  const answer = state.answers.get(concept);
  if (answer != null) return `✓ ${readable(answer)}`;
  if (!readsConcepts(chosenVerdict())) return "";
  const reading = Object.entries(chosenVerdict().before.concepts[concept]);
  const [value, chance] = reading.reduce((a, b) => (b[1] > a[1] ? b : a));
  return `${readable(value)} ${percent(chance)}`;
}

const sum = (parts) => parts.reduce((all, part) => all + total(part), 0);
const figure = (value) => el("span.figure", {}, signed(value));

function conceptLine(part, largest) {
  const value = total(part);
  const label = el("span", {}, conceptLink(part.concept), " ", el("span.quiet", {}, valueOf(part.concept)));
  const bar = setShare(el(value < 0 ? "span.against" : "span.for"), Math.abs(value) / largest / 2);
  const split = `model’s reading ${signed(part.reading)}, answer ${signed(part.answer)}`;
  return el("li", {}, label, el("span.balance", {}, bar), figure(value), part.answer && el("span.split.quiet", {}, split));
}

/** The smaller contributions, folded away behind their sum. */
function folded(parts, largest) {
  const ontoggle = ({ target }) => (allShown = target.open);
  const summary = el("summary", {}, count(parts.length, "more concept"), figure(sum(parts)));
  const lines = el("ul.contributions", {}, parts.map((part) => conceptLine(part, largest)));
  return el("details", { ontoggle, ...(allShown && { open: "" }) }, summary, lines);
}

/** The bottom lines of the column of figures, and what the figures mean. */
function totals({ leading, log_odds, contributions, rest, usual }) {
  const line = (label, value) => el("li.row", {}, label, figure(value));
  const first = rest === null ? line("Sum of the concepts", sum(contributions)) : line("Before any concept", rest);
  const compared = usual === "even" ? "an even mix of its values" : "its usual values";
  const caveat = [
    el("strong", {}, "They are only a guide here, and do not add up to the lead: "),
    "each is found by changing one concept alone, and this model does not simply add its concepts.",
  ];
  return [
    el("ul.totals", {}, first, line(`Lead of ${readable(leading)}`, log_odds)),
    el(
      "p.quiet",
      {},
      `The figures are log-odds: +0.7 doubles the odds. Each concept is compared with ${compared}. `,
      rest === null ? caveat : "They add up to the lead.",
    ),
  ];
}

function describe(why) {
  const [leading, runnerUp] = [why.leading, why.runner_up].map(readable);
  const whose = state.about.models.length > 1 && [" ", el("span.quiet", {}, modelLabel())];
  const title = el("h3", {}, `Why ${leading}, and not ${runnerUp}?`, whose);
  const parts = why.contributions;
  if (parts.every((part) => Math.abs(part.reading) + Math.abs(part.answer) < NEGLIGIBLE)) {
    const text = `The concepts cannot say: changing any one of them leaves the lead of ${leading} as it is.`;
    return [title, el("p.quiet", {}, text)];
  }
  // The bars share their scale with the lead, so that parts which hardly matter look small.
  const largest = Math.max(...parts.map((part) => Math.abs(total(part))), why.log_odds, NEGLIGIBLE);
  return [
    title,
    el("div.row.quiet", {}, el("span", {}, `← for ${runnerUp}`), el("span", {}, `for ${leading} →`)),
    el("ul.contributions", {}, parts.slice(0, ROWS_SHOWN).map((part) => conceptLine(part, largest))),
    parts.length > ROWS_SHOWN && folded(parts.slice(ROWS_SHOWN), largest),
    totals(why),
  ];
}

async function draw() {
  try {
    const query = { model: state.model };
    fill(byId("why"), describe(await request.send(`cases/${state.case.id}/why`, { query, pause: PAUSE_MS })));
  } catch (error) {
    if (error.name === "AbortError") return;
    fill(byId("why"), el("h3", {}, "Why?"), el("p.notice", {}, error.message));
  }
  byId("why").hidden = false;
  byId("why").ariaBusy = "false";
  byId("why").classList.remove("outdated");
}

export function setUp() {
  on("case model", () => byId("why").classList.add("outdated"));
  on("answers model", () => {
    if (!state.case) return;
    byId("why").ariaBusy = "true";
    draw();
  });
}
