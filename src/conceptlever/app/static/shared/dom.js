// Builds elements. Strings only ever become text nodes, so no name can turn into markup.

export const byId = (id) => document.getElementById(id);

/** `el("p.quiet", {title: "…"}, "text", child)`. Keys such as `onclick` add listeners. */
export function el(tagAndClasses, attributes = {}, ...children) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  fill(element, ...children);
  return element;
}

/** Replace the children. Arrays are spread; false, null and "" are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function setShare(element, share) {
  element.style.setProperty("--share", `${(100 * share).toFixed(1)}%`);
  return element;
}

export const enable = (button, on) => button.setAttribute("aria-disabled", String(!on));

export function onPress(button, action) {
  button.addEventListener("click", () => button.ariaDisabled !== "true" && action());
}

/** A picture, drawn as squares if it has few pixels. */
export function picture(src, alt) {
  const onload = ({ target }) => target.classList.toggle("pixels", target.naturalWidth <= 64);
  return el("img", { src, alt, onload });
}

/** A change that may be lost. No lesser trouble takes its place before it is dismissed. */
export class Unsaved extends Error {}

let lastTrouble;

/** Show what went wrong. A request that was given up on purpose is no trouble. */
export function complain(error) {
  if (error.name === "AbortError") return;
  const warned = lastTrouble instanceof Unsaved && !byId("trouble").hidden;
  if (warned && !(error instanceof Unsaved)) return;
  lastTrouble = error;
  setText(byId("trouble-text"), `⚠ ${error.message}`);
  byId("trouble").hidden = false;
}
