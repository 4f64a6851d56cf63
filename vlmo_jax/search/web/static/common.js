// Names and queries only ever become text nodes. Nothing on this page is built from HTML strings.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Like `fetch`, but a refusal throws an error with the server's own sentence. */
export async function request(address, options = {}) {
  let response;
  try {
    response = await fetch(address, options);
  } catch (error) {
    if (options.signal?.aborted) throw error;
    throw new Error("The server does not answer. Is `vlmo serve` still running?");
  }
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  const message = isJson ? (await response.json()).error : await response.text();
  throw Object.assign(new Error(message), { status: response.status });
}

export const requestJson = async (address, options) => (await request(address, options)).json();

/** A decoded <img>. Unlike `src`, this can be cancelled, and says why it failed. */
export async function requestImage(address, options) {
  const source = URL.createObjectURL(await (await request(address, options)).blob());
  const image = element("img", { src: source, alt: "", draggable: false });
  try {
    await image.decode();
  } finally {
    URL.revokeObjectURL(source);
  }
  options.signal.throwIfAborted();
  return image;
}

/** Work of which only the latest counts. Each `restart()` cancels the last, and gives a signal. */
export class Latest {
  #controller = new AbortController();

  get signal() {
    return this.#controller.signal;
  }

  restart() {
    this.#controller.abort();
    this.#controller = new AbortController();
    return this.signal;
  }
}

export const counted = (count, one, many = `${one}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

/** A message's parts, with each `vlmo ...` command as code. Other backticks may be a name's. */
export const withCode = (message) =>
  message.split(/`(vlmo \w+)`/).map((part, place) => (place % 2 ? element("code", {}, part) : part));

/** With its middle left out if it is long, since a name's end tells its kind and its number. */
export function shortened(text, most = 60) {
  const letters = [...text];
  if (letters.length <= most) return text;
  return `${letters.slice(0, most / 2).join("")}…${letters.slice(1 - most / 2).join("")}`;
}

/** A file's name. The whole of it shows on hovering. */
export const named = (name, most) => element("bdi", { title: name }, shortened(name, most));

/** A hit's scores and matched words, for its tile and for the viewer. */
export function facts(hit) {
  const parts = [`Similarity ${hit.cosine.toFixed(3)}`];
  if (hit.score !== hit.cosine) parts.push(` · Score\u00a0${hit.score.toFixed(3)}`);
  if (hit.words.length) {
    parts.push(" · Reads", ...hit.words.flatMap((word) => [" ", element("mark", {}, word)]));
  }
  return parts;
}
