// The dialog that adds a case.

import { go } from "../shared/address.js";
import { ApiError, callApi, headers } from "../shared/api.js";
import { byId, el, enable, fill, setText, showError, toast } from "../shared/dom.js";
import { percent } from "../shared/format.js";
import { emit, state } from "../shared/state.js";

const field = (label, control) => el("label", {}, label, control);
const titleField = () => field("Name (optional)", el("input", { name: "title", maxlength: 200 }));

let sending = null; // the AbortController of the upload that is under way
let lastUpload = Promise.resolve();

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1]);
    reader.onerror = () => reject(new Error("This file cannot be opened."));
    reader.readAsDataURL(file);
  });
}

function cellField({ name, values }) {
  const attributes = { name: "cell", required: "" };
  const options = values.map((text, value) => el("option", { value }, text));
  if (values.length) return field(name, el("select", attributes, el("option", { value: "" }), options));
  return field(name, el("input", { ...attributes, type: "number", step: "any" }));
}

/** The model takes a category as a 0 or 1 for each of its values. */
function numbersOf(cell, column) {
  const { values } = state.about.table_columns[column];
  return values.length ? values.map((_, place) => Number(place === Number(cell))) : Number(cell);
}

// For each kind of input: the dialog's fields, and the request that they make.
const FORMS = {
  image: {
    fields: () => field("Image", el("input", { name: "image", type: "file", required: "" })),
    async body(form) {
      const [file, most] = [form.get("image"), state.about.upload_bytes];
      if (file.size > most) throw new Error(`The image is larger than the limit of ${most / 1e6} MB.`);
      if (!file.size) throw new Error("This file is empty.");
      return { title: file.name.slice(0, 200), image: await base64(file) };
    },
  },
  text: {
    fields: () => [field("Text", el("textarea", { name: "text", rows: 6, required: "" })), titleField()],
    body: (form) => ({ title: form.get("title"), text: form.get("text") }),
  },
  numbers: {
    fields: () => [state.about.table_columns.map(cellField), titleField()],
    body: (form) => ({ title: form.get("title"), numbers: form.getAll("cell").flatMap(numbersOf) }),
  },
};

/** Show what is going on, and how far it is if that is known. Without a text, show nothing. */
function showProgress(text = "", share = null) {
  byId("upload-progress").hidden = !text;
  setText(byId("upload-progress").querySelector("span"), text);
  const bar = byId("upload-progress").querySelector("progress");
  if (share === null) bar.removeAttribute("value");
  else bar.value = share;
  enable(byId("upload-add"), !text);
}

/** Send a case. `fetch` cannot tell how far an upload is. Gives null if `signal` has stopped it. */
function post(body, signal) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    let allSent = false;
    request.open("POST", "api/cases");
    request.responseType = "json";
    for (const header of Object.entries(headers())) request.setRequestHeader(...header);
    request.upload.onprogress = ({ loaded, total }) => {
      allSent = loaded === total;
      if (signal.aborted) return;
      if (allSent) showProgress("The server is reading it…");
      else showProgress(`Sending: ${percent(loaded / total)}`, loaded / total);
    };
    request.onload = () => {
      if (request.status === 200) resolve(request.response);
      else reject(new ApiError(request.status, request.response));
    };
    request.onerror = () => reject(new ApiError());
    request.onabort = () => resolve(null);
    // What has been sent whole may be saved already. Only the reply says which case to take back.
    signal.onabort = () => !allSent && request.abort();
    request.send(JSON.stringify(body));
  });
}

/** Open a case that has just been added. */
export function showAdded({ id, title, new: isNew }) {
  if (!isNew) toast(`This case had been added already, as “${title}”.`);
  go({ case: id });
  emit("saved");
}

function submit(event) {
  event.preventDefault();
  if (sending) return;
  sending = new AbortController();
  const { signal } = sending;
  const form = new FormData(event.target);
  byId("upload-trouble").hidden = true;
  showProgress("Sending…");
  // Wait until a cancelled upload is removed, or its removal could hit a second try of the same case.
  lastUpload = lastUpload.then(() => send(form, signal)).catch(showError);
}

async function send(form, signal) {
  let added;
  try {
    const body = await FORMS[state.about.kind].body(form);
    added = !signal.aborted && (await post(body, signal));
  } catch (error) {
    if (signal.aborted) return;
    setText(byId("upload-trouble"), `⚠ ${error.message}`);
    byId("upload-trouble").hidden = false;
    return stop();
  }
  if (!signal.aborted) {
    byId("upload").close();
    showAdded(added);
  } else if (added?.new) {
    await callApi(`cases/${added.id}`, { method: "DELETE" });
    emit("saved");
  }
}

function stop() {
  sending?.abort();
  sending = null;
  showProgress();
}

export function setUp() {
  byId("add").addEventListener("click", () => {
    fill(byId("upload-fields"), FORMS[state.about.kind].fields());
    byId("upload-trouble").hidden = true;
    stop();
    byId("upload").showModal();
  });
  byId("upload-cancel").addEventListener("click", () => {
    stop();
    byId("upload").close();
  });
  byId("upload").addEventListener("cancel", stop); // the Escape key
  byId("upload-form").addEventListener("submit", submit);
}
