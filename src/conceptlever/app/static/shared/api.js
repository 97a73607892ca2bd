// Talks to the server.

// Undo takes back this browser's steps alone, so it needs a name that outlives a reload.
localStorage.author ??= crypto.getRandomValues(new Uint32Array(2)).join("-");

export async function ask(path, { method = "GET", query = {}, body, signal } = {}) {
  const headers = { Author: localStorage.author, "Content-Type": "application/json" };
  const url = `api/${path}?${new URLSearchParams(query)}`;
  let response;
  try {
    response = await fetch(url, { method, headers, signal, body: body && JSON.stringify(body) });
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error("The server does not answer.");
  }
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `The server failed (error ${response.status}).`);
}

/** For questions of which only the last one matters: a new one gives up the one before. */
export class Latest {
  #controller = new AbortController();

  cancel() {
    this.#controller.abort();
  }

  ask(path, options) {
    this.cancel();
    this.#controller = new AbortController();
    return ask(path, { ...options, signal: this.#controller.signal });
  }
}
