// One hit, large. The server turns HEIC, TIFF and every video into what browsers can show.

import { Latest, byId, element, facts, named, request, requestImage, withCode } from "./common.js";

const NAME_LENGTH = 120;

/** The file's own address, at the hit's time or page. */
function originalOf(hit) {
  const place = hit.page ? `#page=${hit.page}` : hit.start ? `#t=${hit.start.toFixed(1)}` : "";
  return `hits/${hit.id}/file/${encodeURIComponent(hit.name.split("/").at(-1))}${place}`;
}

/** A <video> does not tell why it failed, so the server is asked again. */
function causeOfFailure(clip, signal) {
  const unplayable = () => new Error("This browser cannot play the clip.");
  return request(clip, { signal }).then(unplayable, (error) => error);
}

export class Viewer {
  hit = null;
  #word = "";
  #loading = new Latest();

  constructor({ onStep, onClose, onLike }) {
    byId("previous").onclick = () => onStep(-1);
    byId("next").onclick = () => onStep(1);
    byId("close").onclick = onClose;
    byId("viewer-like").onclick = () => onLike(this.hit);
    byId("live").onclick = () => this.#play(this.hit.clip ?? this.hit.id);
    byId("viewer").oncancel = (event) => { // Escape
      event.preventDefault();
      onClose();
    };
    // On the document, since the focus leaves the dialog when its button is disabled.
    document.addEventListener("keydown", (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      const isSeeking = event.target instanceof HTMLVideoElement;
      if (step && this.hit && !isSeeking && !event.altKey && !event.metaKey) onStep(step);
    });
  }

  /** With a word it shows that word's map of the hit. */
  show(hits, place, hasMore, word) {
    const hit = hits[place];
    byId("place").textContent = `${place + 1} of ${hits.length}${hasMore ? "+" : ""}`;
    byId("previous").disabled = place === 0;
    byId("next").disabled = place === hits.length - 1 && !hasMore;
    if (!byId("viewer").open) byId("viewer").showModal();
    if (hit === this.hit && word === this.#word) return;
    this.hit = hit;
    this.#word = word;
    byId("viewer-error").replaceChildren();
    this.#describe(hit);
    if (hit.problem) this.#say(hit.problem);
    else if (word) this.#showPicture(hit, `map?${new URLSearchParams({ word, size: "large" })}`);
    else if (hit.start === null) this.#showPicture(hit, "large");
    else this.#play(hit.id);
  }

  close() {
    this.hit = null;
    this.#clear();
    byId("viewer").close();
  }

  #describe(hit) {
    const quiet = (...parts) => element("span", { className: "facts" }, ...parts);
    const where = [hit.taken, hit.time, hit.part].filter(Boolean);
    byId("about").replaceChildren(
      named(hit.name, NAME_LENGTH),
      quiet(...where.map((each) => `${each} · `), ...facts(hit), hit.weak ? " · Weak match" : ""),
      ...hit.copies.map((name) => quiet("Also: ", named(name, NAME_LENGTH))),
    );
    const hidesVideo = this.#word && hit.time && !hit.problem; // a map is of one frame
    byId("live").hidden = !hit.clip && !hidesVideo;
    byId("live").textContent = hit.clip ? "Play Live Photo" : "Play";
    byId("original").hidden = Boolean(hit.problem);
    byId("original").href = originalOf(hit);
  }

  async #showPicture(hit, form) {
    const signal = this.#clear();
    byId("stage").classList.add("working");
    try {
      const image = await requestImage(`hits/${hit.id}/${form}`, { signal, priority: "high" });
      image.alt = hit.name;
      byId("stage").replaceChildren(image);
      byId("stage").classList.remove("working");
    } catch (error) {
      if (!signal.aborted) this.#fail(error);
    }
  }

  #play(id) {
    const signal = this.#clear();
    const sources = ["mp4", "webm"].map((container) =>
      element("source", { src: `hits/${id}/clip.${container}`, type: `video/${container}` }));
    const options = { controls: true, autoplay: true, muted: true, loop: true, playsInline: true };
    const video = element("video", options, ...sources);
    sources.at(-1).addEventListener("error", async () => {
      const cause = await causeOfFailure(sources.at(-1).src, signal);
      if (!signal.aborted) this.#fail(cause);
    }, { signal });
    video.addEventListener("loadeddata", () => byId("stage").classList.remove("working"), { signal });
    byId("stage").classList.add("working");
    byId("stage").append(video);
  }

  #fail(error) {
    this.#say(error.message);
    if (error.status === 404) byId("original").hidden = true; // it went after the search
  }

  #say(message) {
    this.#clear();
    byId("stage").append(element("p", { className: "problem" }, ...withCode(message)));
  }

  #clear() {
    const signal = this.#loading.restart();
    const video = byId("stage").querySelector("video");
    video?.replaceChildren();
    video?.load(); // with no sources, this gives its connection back
    byId("stage").replaceChildren();
    byId("stage").classList.remove("working");
    return signal;
  }
}
