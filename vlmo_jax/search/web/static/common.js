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
  throw new Error(isJson ? (await response.json()).error : await response.text());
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

/** A hit's scores and matched words, for its tile and for the viewer. */
export function facts(hit) {
  const parts = [`Similarity ${hit.cosine.toFixed(3)}`];
  if (hit.score !== hit.cosine) parts.push(` · Score\u00a0${hit.score.toFixed(3)}`);
  if (hit.words.length) {
    parts.push(" · Reads", ...hit.words.flatMap((word) => [" ", element("mark", {}, word)]));
  }
  return parts;
}
