// The list of cases, with its filters, search and pages. The address says which of them to show.

import { address, go, inQueue } from "../shared/address.js";
import { callApi, LatestRequest } from "../shared/api.js";
import { byId, enable, fill, onPress, setText, showError } from "../shared/dom.js";
import { emit, on, state } from "../shared/state.js";
import { drawLink, newLink } from "./line.js";

const PAGE_SIZE = 30;
const TASKS = {
  reading: "The model is reading the cases",
  ranking: "Trying to flip each case",
  fitting: "Working out which cases need a person",
  counting: "Counting the cases that are done",
};
const NOTES = {
  wrong: "Before any answer, the model’s class differs from the recorded one.",
  unsure: "Before any answer, the model is less than 80% sure. The least sure come first.",
  flippable: "First come the cases whose class the fewest false answers would change.",
  disputed: "People gave different answers or classes. The majority holds, and in a tie the latest.",
};

const request = new LatestRequest();
let list = { cases: [], total: 0, offset: 0 };
let links = new Map();
let followed = {}; // the query, as JSON, and the case that the address named last
let loads = 0; // how many requests for the list are under way
let pageLoaded; // resolves once the page that the address asked for last is on show
let lastPlace = 0; // where the open case was on the page, should it leave the list

function query() {
  const { show = "all", search = "", offset } = address();
  return { show, search, offset: Number(offset) || 0, limit: PAGE_SIZE, model: state.model };
}

/** Load the page that the address names; or, if the list has it, the one with the case `around`. */
async function load(around) {
  const asked = query();
  loads += 1;
  list = await request.send("cases", { query: around ? { ...asked, around } : asked }).finally(() => loads--);
  if (list.offset && list.offset >= list.total) return go({ offset: 0 }, { replace: true });
  followed.query = JSON.stringify({ ...asked, offset: list.offset });
  go({ offset: list.offset }, { replace: true });
  draw(asked.show);
  if (around) scrollToOpenCase();
  else await openFirst();
}

/** If no case is open, open the list's first; in the queue, the first that waits for someone. */
async function openFirst() {
  if (address().case || !list.cases.length) return;
  const waiting = inQueue() && (await callApi("queue/next")).case;
  if (!address().case) go({ case: waiting || list.cases[0]?.id }, { replace: true });
}

/** Load the list again, unless the address names the same page and a case that is on it. */
function followAddress() {
  const [asked, id, before] = [query(), address().case, followed];
  followed = { query: JSON.stringify(asked), case: id };
  byId("show").value = asked.show;
  if (byId("case-search").value !== asked.search) byId("case-search").value = asked.search;
  const sameQuery = followed.query === before.query;
  const newCase = id !== before.case ? id : undefined;
  if (sameQuery && (!newCase || links.has(newCase))) return newCase && scrollToOpenCase();
  if (!sameQuery) [lastPlace, byId("cases").scrollTop] = [0, 0];
  const attempt = () => load(newCase).catch((error) => showError(error, attempt));
  pageLoaded = attempt();
}

/** After each poll, catch up with everybody's answers and the server's background work. */
async function followStatus() {
  if (loads) return;
  if (list.revision !== state.status.revision || list.progress) await load();
  else await openFirst();
  if (state.about.models.some((model) => model.unreliable === null)) {
    state.about = await callApi("about");
    emit("about");
  }
}

function draw(show) {
  const { cases, total, offset, progress } = list;
  // Links are reused, so that their pictures do not reload and the focus is not lost.
  const focused = document.activeElement;
  links = new Map(cases.map((item) => [item.id, links.get(item.id) ?? newLink(item)]));
  for (const item of cases) drawLink(links.get(item.id), item, show);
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
  setText(byId("list-note"), [NOTES[show], list.problem && `⚠ ${list.problem}`].filter(Boolean).join(" "));
  byId("progress").hidden = !progress;
  if (progress) drawProgress(progress);
  markOpenCase();
}

function drawProgress({ task, done, total }) {
  setText(byId("progress-text"), TASKS[task] + (total ? `: ${done} of ${total}` : "…"));
  if (total) byId("progress-bar").value = done / total;
  else byId("progress-bar").removeAttribute("value");
}

const placeOf = (id) => list.cases.findIndex((item) => item.id === id);

/** The list is one stop for the Tab key. The arrows move within it. */
function markOpenCase() {
  const stop = links.get(state.case?.id) ?? links.values().next().value;
  for (const [id, a] of links) {
    a.setAttribute("aria-current", String(id === state.case?.id));
    a.tabIndex = a === stop ? 0 : -1;
  }
  if (links.has(state.case?.id)) lastPlace = placeOf(state.case.id);
}

function scrollToOpenCase() {
  const link = links.get(address().case);
  if (!link) return;
  const [box, row] = [byId("cases"), link].map((element) => element.getBoundingClientRect());
  byId("cases").scrollTop += Math.min(row.top - box.top, Math.max(0, row.bottom - box.bottom));
}

function turnPage(by) {
  go({ offset: Math.max(0, list.offset + by * PAGE_SIZE) }, { replace: true });
  return pageLoaded;
}

/** Open the next (1) or previous (-1) case of the list. False at the list's end. */
export async function step(by) {
  await pageLoaded;
  const here = placeOf(address().case);
  // If the open case has left the list, the next one has taken its place.
  const place = here >= 0 ? here + by : by > 0 ? lastPlace : Math.max(0, lastPlace - 1);
  let item = list.cases[place];
  if (!item && (by > 0 ? list.offset + PAGE_SIZE < list.total : list.offset > 0)) {
    const from = list.offset;
    await turnPage(by);
    item = list.offset !== from && list.cases.at(by > 0 ? 0 : -1);
  }
  if (item) go({ case: item.id });
  return Boolean(item);
}

export const showList = (show) => go({ show, search: "", offset: 0, case: undefined });

/** On a narrow screen the list is folded away, except while someone picks from it. */
function unfold(open) {
  byId("unfold").ariaExpanded = String(open);
}

export function setUp() {
  if (!state.about.labelled) byId("show").querySelector("[value=wrong]").remove();
  byId("show").addEventListener("change", ({ target }) => showList(target.value));
  byId("case-search").addEventListener("input", ({ target }) => {
    go({ search: target.value, offset: 0 }, { replace: true });
  });
  byId("unfold").addEventListener("click", ({ target }) => unfold(target.ariaExpanded !== "true"));
  byId("cases").addEventListener("click", () => unfold(false));
  onPress(byId("page-back"), () => turnPage(-1));
  onPress(byId("page-on"), () => turnPage(1));
  onPress(byId("previous"), () => step(-1));
  onPress(byId("next"), () => step(1));
  on("address", followAddress);
  // A failure is made up for at the next poll.
  on("status", () => followStatus().catch(() => {}));
  on("case", markOpenCase);
  on("removed", async () => (await step(1)) || (await step(-1)) || showList("all"));
  followAddress();
}
