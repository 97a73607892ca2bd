// Builds elements and shows errors. Strings only ever become text nodes, so that no name
// from the data can turn into markup.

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

/** Set the length of an element's bar, from 0 to 1. */
export function setShare(element, share) {
  element.style.setProperty("--share", `${(100 * share).toFixed(1)}%`);
  return element;
}

export const enable = (button, on) => button.setAttribute("aria-disabled", String(!on));

/** Listen for clicks, except while `enable` has turned the button off. */
export function onPress(button, action) {
  button.addEventListener("click", () => button.ariaDisabled !== "true" && action());
}

/** An image. A very small one is scaled up without smoothing. */
export function picture(src, alt) {
  const onload = ({ target }) => target.classList.toggle("pixels", target.naturalWidth <= 64);
  return el("img", { src, alt, onload });
}

/** An answer may be lost. Other errors do not replace this one until it is dismissed. */
export class UnsavedError extends Error {}

let lastError;

/** Show an error at the top of the page, unless it only says that a request was cancelled. */
export function showError(error) {
  if (error.name === "AbortError") return;
  const warned = lastError instanceof UnsavedError && !byId("trouble").hidden;
  if (warned && !(error instanceof UnsavedError)) return;
  lastError = error;
  setText(byId("trouble-text"), `⚠ ${error.message}`);
  byId("trouble").hidden = false;
}
