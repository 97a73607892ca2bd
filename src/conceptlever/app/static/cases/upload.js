// The dialog that adds a case.

import { callApi } from "../shared/api.js";
import { byId, el, fill, setText } from "../shared/dom.js";
import { emit, state } from "../shared/state.js";

const field = (label, control) => el("label", {}, label, control);
const titleField = () => field("Name (optional)", el("input", { name: "title", maxlength: 200 }));

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1]);
    reader.onerror = () => reject(new Error("This file cannot be opened."));
    reader.readAsDataURL(file);
  });
}

// For each kind of input: the dialog's fields, and the request that they make.
const FORMS = {
  image: {
    fields: () => field("Image", el("input", { name: "image", type: "file", required: "" })),
    async body(form) {
      const [file, most] = [form.get("image"), state.about.upload_bytes];
      if (file.size > most) throw new Error(`The image is larger than ${most / 1e6} MB.`);
      return { title: file.name.slice(0, 200), image: await base64(file) };
    },
  },
  text: {
    fields: () => [field("Text", el("textarea", { name: "text", rows: 6, required: "" })), titleField()],
    body: (form) => ({ title: form.get("title"), text: form.get("text") }),
  },
  numbers: {
    fields: () => [
      state.about.columns.map((column) =>
        field(column, el("input", { name: "number", type: "number", step: "any", required: "" })),
      ),
      titleField(),
    ],
    body: (form) => ({ title: form.get("title"), numbers: form.getAll("number").map(Number) }),
  },
};

async function send(event) {
  event.preventDefault();
  try {
    const body = await FORMS[state.about.kind].body(new FormData(event.target));
    location.hash = (await callApi("cases", { method: "POST", body })).id;
    byId("upload").close();
    emit("saved");
  } catch (error) {
    setText(byId("upload-trouble"), `⚠ ${error.message}`);
    byId("upload-trouble").hidden = false;
  }
}

export function setUp() {
  byId("add").addEventListener("click", () => {
    fill(byId("upload-fields"), FORMS[state.about.kind].fields());
    byId("upload-trouble").hidden = true;
    byId("upload").showModal();
  });
  byId("upload-cancel").addEventListener("click", () => byId("upload").close());
  byId("upload-form").addEventListener("submit", send);
}
