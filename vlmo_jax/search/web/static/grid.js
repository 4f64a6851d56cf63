// The tiles. A new search gets new ones, so that a name is never under another's picture.

import { Latest, byId, counted, element, facts, named, requestImage, withCode } from "./common.js";

// A browser opens six connections to a server, and a search must always find one free.
const THUMBNAILS_AT_ONCE = 3;

export class Grid {
  hits = [];
  #tiles = [];
  #word = "";
  #loading = new Latest();

  constructor({ onOpen, onLike, onProgress }) {
    Object.assign(this, { onOpen, onLike, onProgress });
  }

  clear() {
    this.#loading.restart();
    this.hits = [];
    this.#tiles = [];
    this.#word = "";
    byId("hits").replaceChildren();
  }

  add(hits) {
    const shown = new Set(this.hits.map((hit) => hit.id)); // the index may change between pages
    for (const hit of hits.filter((hit) => !shown.has(hit.id))) {
      const item = this.#makeItem(hit);
      byId("hits").append(item);
      this.hits.push(hit);
      // `shows` is null before any picture, "" for the thumbnail, or else the map's word.
      if (!hit.problem) this.#tiles.push({ hit, frame: item.querySelector(".frame"), shows: null });
    }
    this.#load();
  }

  /** With a word every tile shows its map, and with "" its thumbnail. */
  showMaps(word) {
    if (word === this.#word) return;
    this.#word = word;
    this.#load();
  }

  /** Brings a hit's tile into view if it is not, and gives it the keyboard. */
  reveal(id) {
    const item = byId("hits").children[this.hits.findIndex((hit) => hit.id === id)];
    item?.querySelector(".frame").focus({ preventScroll: true });
    item?.scrollIntoView({ block: "nearest" });
  }

  #makeItem(hit) {
    const item = byId("tile").content.firstElementChild.cloneNode(true);
    const frame = item.querySelector(".frame");
    const badge = (text, kind = "") => frame.append(element("span", { className: `badge ${kind}` }, text));
    item.querySelector(".name").append(named(hit.name));
    item.querySelector(".facts").append(...facts(hit));
    if (hit.copies.length) {
      item.querySelector(".facts").append(` · ${counted(hit.copies.length + 1, "file")}`);
    }
    item.classList.toggle("weak", Boolean(hit.weak));
    if (hit.problem) {
      frame.append(element("span", { className: "problem" }, ...withCode(hit.problem)));
    } else {
      if (hit.weak) badge("Weak match", "weak");
      if (hit.time) badge(`▶ ${hit.time}`);
      if (hit.part) badge(hit.part);
      if (hit.clip) badge("Live");
    }
    const notes = [hit.time, hit.part, hit.weak && "weak match", hit.problem?.replaceAll("`", "")].filter(Boolean);
    frame.setAttribute("aria-label", [`Open ${hit.name}`, ...notes].join(", "));
    frame.onclick = () => this.onOpen(hit);
    item.querySelector(".like").onclick = () => this.onLike(hit);
    return item;
  }

  /** Fetches what the tiles lack, in their order. Maps run the model, so they go one by one. */
  #load() {
    const signal = this.#loading.restart();
    const word = this.#word;
    for (const tile of this.#tiles) {
      tile.frame.classList.toggle("working", tile.shows !== word);
      if (tile.shows && tile.shows !== word) { // another word's map would mislead
        tile.frame.querySelector(".map")?.remove();
        tile.shows = null;
      }
    }
    const waiting = this.#tiles.filter((tile) => tile.shows !== word);
    const work = async () => {
      while (waiting.length && !signal.aborted) {
        this.onProgress(word ? waiting.length : 0);
        await this.#fill(waiting.shift(), word, signal);
      }
      if (!signal.aborted) this.onProgress(0);
    };
    for (let count = word ? 1 : THUMBNAILS_AT_ONCE; count > 0; count--) work();
  }

  async #fill(tile, word, signal) {
    const form = word ? `map?${new URLSearchParams({ word })}` : "thumbnail";
    let content;
    try {
      content = await requestImage(`hits/${tile.hit.id}/${form}`, { signal, priority: "low" });
      content.classList.toggle("map", Boolean(word));
    } catch (error) {
      if (signal.aborted) return;
      content = element("span", { className: "problem" }, ...withCode(error.message));
    }
    tile.frame.querySelector("img, .problem")?.remove();
    tile.frame.append(content);
    tile.frame.classList.remove("working");
    tile.shows = word;
  }
}
