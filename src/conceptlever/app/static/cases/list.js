// The list of cases, with its filters, search and pages.

import { callApi, LatestRequest } from "../shared/api.js";
import { byId, el, enable, fill, onPress, picture, setText, showError } from "../shared/dom.js";
import { count, percent, readable, shortTitle } from "../shared/format.js";
import { emit, on, state } from "../shared/state.js";

const PAGE_SIZE = 30;
const POLL_MS = 1000;
const TASKS = { reading: "The model is reading the cases", ranking: "Trying to flip each case" };
const NOTES = {
  wrong: "Before any answer, the model’s class differs from the recorded one.",
  unsure: "The model is less than 80% sure. The least sure come first.",
  flippable: "First come the cases whose class the fewest false answers would change.",
};

const request = new LatestRequest();
let list = { cases: [], total: 0 };
let links = new Map();
let offset = 0;
let timer;

async function load() {
  clearTimeout(timer);
  const [show, search] = [byId("show").value, byId("case-search").value];
  const query = { show, search, offset, limit: PAGE_SIZE, model: state.model };
  list = await request.send("cases", { query });
  if (offset && offset >= list.total) return showFrom(0);
  draw(show);
  if (!location.hash && list.cases.length) location.replace(`#${list.cases[0].id}`);
  const reliabilityPending = state.about.models.some((model) => model.unreliable === null);
  const stillWorking = list.progress || (reliabilityPending && !list.problem);
  if (stillWorking) timer = setTimeout(reload, POLL_MS);
  if (reliabilityPending) {
    state.about = await callApi("about");
    emit("about");
  }
}

const reload = () => load().catch(showError);

function showFrom(start) {
  offset = start;
  byId("cases").scrollTop = 0;
  return reload();
}

function draw(show) {
  const { cases, total, progress } = list;
  // Links are reused, so that their pictures do not reload and the focus is not lost.
  const focused = document.activeElement;
  links = new Map(cases.map((item) => [item.id, links.get(item.id) ?? link(item)]));
  for (const item of cases) fill(links.get(item.id).lastChild, lines(item, show));
  const items = [...links.values()].map((a) => a.parentNode);
  const { children } = byId("cases");
  if (items.length !== children.length || items.some((item, i) => item !== children[i])) {
    fill(byId("cases"), items);
    if (byId("cases").contains(focused)) focused.focus();
  }
  const range = `${offset + 1}–${offset + cases.length} of ${total.toLocaleString("en")}`;
  setText(byId("case-count"), total ? range : progress ? "none yet" : "none");
  enable(byId("page-back"), offset > 0);
  enable(byId("page-on"), offset + PAGE_SIZE < total);
  const note = [NOTES[show], list.problem && `⚠ ${list.problem}`].filter(Boolean).join(" ");
  setText(byId("list-note"), note);
  byId("list-note").hidden = !note;
  byId("progress").hidden = !progress;
  if (progress) {
    setText(byId("progress-text"), `${TASKS[progress.task]}: ${progress.done} of ${progress.total}`);
    byId("progress-bar").value = progress.done / progress.total;
  }
  setText(byId("export"), `Export ${count(list.corrected, "corrected case")}`);
  byId("export").hidden = !list.corrected;
  byId("export-uploads").hidden = !list.uploads;
  markOpenCase();
}

function link(item) {
  const image = state.about.kind === "image" && picture(`api/cases/${item.id}/image?small=1`, "");
  const a = el("a", { href: `#${item.id}`, title: item.title }, image, el("span.grow"));
  el("li", {}, a);
  return a;
}

/** Shorten a name in the middle, since file names often differ only at the end. */
const abridged = (name) => name.replace(/^(.{7}).{2,}(.{15})$/su, "$1…$2");

function lines(item, show) {
  const { prediction, label } = item;
  const wrong = prediction !== null && label !== null && prediction !== label;
  return [
    el("span", {}, item.text?.slice(0, 200) ?? abridged(shortTitle(item))),
    prediction !== null &&
      el("span.quiet", {}, `says ${readable(prediction)} (${percent(item.probability)})`),
    item.uploaded && el("span.quiet", {}, "added here"),
    wrong && el("span.warn", {}, `✗ recorded: ${readable(label)}`),
    show === "flippable" && el("span.quiet", {}, `flips with ${count(item.flip_answers, "answer")}`),
    item.answers > 0 && el("span.quiet", {}, `✓ ${count(item.answers, "answer")} saved`),
  ];
}

/** The list is one stop for the Tab key. The arrows move within it. */
function markOpenCase() {
  const stop = links.get(state.case?.id) ?? links.values().next().value;
  for (const [id, a] of links) {
    a.setAttribute("aria-current", String(id === state.case?.id));
    a.tabIndex = a === stop ? 0 : -1;
  }
}

/** Open the next (1) or previous (-1) case of the list. */
export async function step(by) {
  const place = list.cases.findIndex((item) => `#${item.id}` === location.hash);
  let item = list.cases[place < 0 ? 0 : place + by];
  const start = offset + by * PAGE_SIZE;
  if (!item && start >= 0 && start < list.total) {
    await showFrom(start);
    item = list.cases.at(by > 0 ? 0 : -1);
  }
  if (!item) return;
  location.hash = item.id;
  const [box, row] = [byId("cases"), links.get(item.id)].map((e) => e.getBoundingClientRect());
  byId("cases").scrollTop += Math.min(row.top - box.top, Math.max(0, row.bottom - box.bottom));
}

export function setUp() {
  if (!state.about.labelled) byId("show").querySelector("[value=wrong]").remove();
  byId("show").addEventListener("change", () => showFrom(0));
  byId("case-search").addEventListener("input", () => showFrom(0));
  onPress(byId("page-back"), () => showFrom(offset - PAGE_SIZE));
  onPress(byId("page-on"), () => showFrom(offset + PAGE_SIZE));
  onPress(byId("previous"), () => step(-1));
  onPress(byId("next"), () => step(1));
  on("model", () => showFrom(0));
  on("case", markOpenCase);
  on("saved", () => {
    clearTimeout(timer);
    timer = setTimeout(reload, 300);
  });
  reload();
}
