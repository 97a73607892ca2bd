// The dialog that shows a case, or two side by side, larger. Its images zoom together.

import { byId, el, fill, picture } from "../shared/dom.js";
import { readable, shortTitle } from "../shared/format.js";
import { on, state } from "../shared/state.js";
import { imageUrl, textOrNumbers } from "./content.js";

const MOST_ZOOM = 8;
const STEP = 1.5;

let level = 1;

/** Zoom by a factor, about a point of the view that is given in shares of its width and height. */
function zoomBy(factor, [x, y] = [0.5, 0.5]) {
  const views = [...byId("zoom").querySelectorAll(".view")];
  const before = views.map((view) => [view.scrollLeft, view.scrollTop]);
  const growth = Math.min(MOST_ZOOM, Math.max(1, level * factor)) / level;
  level *= growth;
  byId("zoom").style.setProperty("--zoom", level);
  views.forEach((view, k) => {
    const [left, top] = [x * view.clientWidth, y * view.clientHeight];
    view.scrollTo((before[k][0] + left) * growth - left, (before[k][1] + top) * growth - top);
  });
}

function onwheel(event) {
  event.preventDefault();
  const { left, top, width, height } = event.currentTarget.getBoundingClientRect();
  zoomBy(STEP ** -Math.sign(event.deltaY), [(event.clientX - left) / width, (event.clientY - top) / height]);
}

/** A mouse drags the image. A finger scrolls it without any help. */
function onpointermove({ pointerType, buttons, movementX, movementY, currentTarget }) {
  if (pointerType === "mouse" && buttons === 1) currentTarget.scrollBy(-movementX, -movementY);
}

function imageView(item) {
  const image = picture(imageUrl(item, { large: 1, model: state.model }), `The image ${item.title}`);
  image.draggable = false;
  return el("div.view", { tabindex: 0, onwheel, onpointermove }, image);
}

function pane(item) {
  const link = item.listed ? el("a", { href: `#${item.id}` }, `Open ${shortTitle(item)}`) : `Example ${shortTitle(item)}`;
  const name = item.id === state.case.id ? "This case" : link;
  const caption = el("figcaption.quiet", {}, name, item.label !== null && ` · recorded as ${readable(item.label)}`);
  return el("figure", {}, state.about.kind === "image" ? imageView(item) : textOrNumbers(item), caption);
}

export function zoom(...items) {
  fill(byId("zoom-panes"), items.map(pane));
  byId("zoom").showModal();
  zoomBy(1 / MOST_ZOOM); // back to the whole image
}

export function setUp() {
  byId("zoom-in").hidden = byId("zoom-out").hidden = state.about.kind !== "image";
  byId("zoom-in").addEventListener("click", () => zoomBy(STEP));
  byId("zoom-out").addEventListener("click", () => zoomBy(1 / STEP));
  byId("zoom").addEventListener("keydown", ({ key }) => {
    if (key === "+" || key === "-") zoomBy(key === "+" ? STEP : 1 / STEP);
  });
  on("case", () => byId("zoom").close());
}
