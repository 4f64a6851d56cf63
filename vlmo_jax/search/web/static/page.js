// The address holds the whole state, so that reload, Back and bookmarks work. Each control only
// changes the address, and `render` then makes the page agree with it.
//
//   q, like or example: the query, as /api/search takes it      rerank: set or absent
//   n: how many hits to show      map: the word whose maps are shown      view: the open hit's id
//   in, after, before and kind: the filters
//
// An entry of the history also remembers `words`, the address to which "Back to words" leads, and
// `left`, the hit from which the user went on.

import { Latest, byId, counted, element, named, requestJson, shortened, withCode } from "./common.js";
import { Grid } from "./grid.js";
import { Viewer } from "./viewer.js";

const PAGE_SIZE = 24;
const RERANKED = 48;
const FILTERS = ["in", "after", "before", "kind"];
const ALL_WEAK = "Nothing matches well, so these are only the nearest. A fuller description may help.";

const searching = new Latest();
let library = {}; // the answer of /api/index
let shown = { query: null, fetched: 0, more: false };

const grid = new Grid({
  onOpen: (hit) => go(changed({ view: hit.id }), { ...history.state, openedHere: true }),
  onLike: (hit) => searchByExample({ like: hit.id }, hit.id),
  onProgress: (maps) => say(maps ? `Drawing maps, ${maps} to go` : summary(), maps > 0),
});
const viewer = new Viewer({ onStep: step, onClose: closeViewer, onLike: grid.onLike });

// The address

const address = () => new URLSearchParams(location.search);

function changed(values) {
  const parameters = address();
  for (const [name, value] of Object.entries(values)) {
    if (value) parameters.set(name, value);
    else parameters.delete(name);
  }
  return parameters;
}

function go(parameters, state = null) {
  if (`${parameters}` !== `${address()}`) history.pushState(state, "", `?${parameters}`);
  render();
}

/** As `go`, but Back skips it. */
function amend(values) {
  history.replaceState(history.state, "", `?${changed(values)}`.replace(/^\?$/, "./"));
  return render();
}

function searchFor(parameters, state = null) {
  shown.query = null; // the same query is asked again, since the index may have changed
  go(parameters, state);
  scrollTo(0, 0);
}

/** `left` is the id of the hit that is the example, if one is. */
function searchByExample(query, left = null) {
  history.replaceState({ ...history.state, left }, "");
  const here = { address: `${changed({ view: null })}`, left };
  searchFor(filtered(query), { words: isByExample(address()) ? history.state.words : here });
}

const isByExample = (parameters) => Boolean(queryIn(parameters)) && !parameters.has("q");

/** The query, with the filters that are chosen. */
function filtered(query) {
  const chosen = FILTERS.map((name) => [name, byId(name).value]).filter(([, value]) => value);
  return new URLSearchParams([...Object.entries(query), ...chosen]);
}

/** The part of the address that /api/search takes, or "" on the first screen. */
function queryIn(parameters) {
  const kind = ["q", "like", "example"].find((name) => parameters.has(name));
  if (!kind) return "";
  const query = new URLSearchParams({ [kind]: parameters.get(kind) });
  if (kind === "q" && parameters.has("rerank")) query.set("rerank", RERANKED);
  for (const name of FILTERS) if (parameters.get(name)) query.set(name, parameters.get(name));
  return `${query}`;
}

// Drawing

async function render() {
  const signal = searching.restart();
  const parameters = address();
  const query = queryIn(parameters);
  const isNew = query !== shown.query;
  if (isNew) startOver(query, parameters);
  const wanted = Math.min(Number(parameters.get("n")) || PAGE_SIZE, library.max_hits ?? Infinity);
  try {
    if (query && shown.more && shown.fetched < wanted) await fetchHits(wanted, signal);
  } catch (error) {
    if (!signal.aborted) fail(error.message);
    return;
  }
  const words = [...byId("map-words").querySelectorAll("input")];
  const chosen = words.find((input) => input.value === parameters.get("map")) ?? words[0];
  if (chosen) chosen.checked = true;
  byId("legend").hidden = !chosen?.value;
  grid.showMaps(chosen?.value ?? "");
  const place = grid.hits.findIndex((hit) => hit.id === parameters.get("view"));
  if (place >= 0) return viewer.show(grid.hits, place, shown.more, chosen?.value ?? "");
  const left = viewer.hit?.id ?? (isNew && history.state?.left);
  viewer.close();
  if (left) grid.reveal(left);
  // Closing the viewer goes back to an address that knows nothing of the pages that it fetched.
  if (shown.fetched > wanted) amend({ n: shown.fetched });
}

function startOver(query, parameters) {
  shown = { query, fetched: 0, more: true };
  grid.clear();
  viewer.close();
  say("");
  for (const id of ["error", "notices", "map-words"]) byId(id).replaceChildren();
  for (const id of ["maps", "more", "about-scores"]) byId(id).hidden = true;
  const words = parameters.get("q");
  const byExample = isByExample(parameters);
  document.title = words ? `${shortened(words)} · vlmo search` : "vlmo search";
  byId("words").value = words ?? "";
  byId("rerank").checked = parameters.has("rerank");
  for (const name of FILTERS) showFilter(byId(name), parameters.get(name) ?? "");
  if (FILTERS.some((name) => parameters.get(name))) byId("filters").open = true;
  byId("welcome").hidden = Boolean(query);
  byId("example").hidden = !byExample;
  byId("example-picture").hidden = true;
  if (byExample) {
    const [kind, id] = [...new URLSearchParams(query)][0].map(encodeURIComponent);
    byId("example-picture").src = kind === "like" ? `hits/${id}/thumbnail` : `api/examples/${id}`;
  }
  describeLibrary();
}

/** A date field stays empty unless it gets a whole day, and an address may have only a year. */
function showFilter(field, value) {
  const [year, month = "1", day = "1"] = value.split("-");
  const wholeDay = [year, month.padStart(2, "0"), day.padStart(2, "0")].join("-");
  field.value = value && field.type === "date" ? wholeDay : value;
}

async function fetchHits(wanted, signal) {
  say("Searching", true);
  byId("more").disabled = true;
  const paging = new URLSearchParams({ offset: shown.fetched, top: wanted - shown.fetched });
  const page = await requestJson(`api/search?${shown.query}&${paging}`, { signal, priority: "high" });
  if (!shown.fetched) {
    const allWeak = page.hits.length > 0 && page.hits.every((hit) => hit.weak);
    const notices = allWeak ? [...page.notices, ALL_WEAK] : page.notices;
    byId("notices").append(...notices.map((notice) => element("p", {}, ...withCode(notice))));
    offerMaps(page.hits.length ? page.query_words : []);
  }
  shown.fetched += page.hits.length;
  shown.more = page.more && shown.fetched !== library.max_hits;
  byId("error").replaceChildren();
  byId("more").hidden = !shown.more;
  byId("more").disabled = false;
  byId("about-scores").hidden = !shown.fetched;
  grid.add(page.hits);
}

function offerMaps(words) {
  const choice = (value) => element(
    "label", {},
    element("input", { type: "radio", name: "map", value }), shortened(value, 24) || "no map");
  byId("map-words").append(...["", ...words].map(choice));
  byId("maps").hidden = !words.length;
}

async function describeLibrary() {
  try {
    library = await requestJson("api/index");
  } catch (error) {
    if (!shown.query) fail(error.message); // a search says so itself
    return;
  }
  const counts = [counted(library.pictures, "photo"), counted(library.videos, "video")];
  if (library.documents) counts.push(counted(library.documents, "document"));
  const held = new Intl.ListFormat("en-GB").format(counts);
  byId("library").replaceChildren(`${held} in `, named(library.folder, 160));
  byId("about-ocr").hidden = !library.ocr && !library.documents;
  byId("folders").replaceChildren(...library.folders.map((value) => element("option", { value })));
  byId("rerank-choice").hidden = !library.can_rerank;
}

function summary() {
  const isFiltered = FILTERS.some((name) => address().get(name));
  if (!grid.hits.length) return !shown.query ? "" : isFiltered ? "No hits pass the filters." : "No hits.";
  const weak = grid.hits.filter((hit) => hit.weak).length;
  const hits = `${shown.more ? "The best " : ""}${counted(grid.hits.length, "hit")}`;
  return weak ? `${hits}, ${weak} of them weak` : hits;
}

function say(status, isWorking = false) {
  byId("status").textContent = status;
  byId("status").classList.toggle("working", isWorking);
}

function fail(message) {
  say("");
  const place = byId(viewer.hit ? "viewer-error" : "error"); // the viewer hides the page
  place.replaceChildren(...withCode(message));
  place.scrollIntoView({ block: "nearest" });
  byId("more").disabled = false;
}

// The controls

function searchByWords() {
  const q = byId("words").value;
  if (!q.trim()) return fail("Type some words first, or search by a picture.");
  if ([...q].length > library.max_query) {
    return fail(`A query can have at most ${counted(library.max_query, "character")}.`);
  }
  searchFor(filtered(byId("rerank").checked ? { q, rerank: 1 } : { q }));
}

/** Asks the search that is on show again. */
function applyFilters() {
  const query = [...address()].filter(([name]) => ["q", "like", "example", "rerank"].includes(name));
  if (query.length) searchFor(filtered(Object.fromEntries(query)), { words: history.state?.words });
}

async function searchByFile(file) {
  const name = shortened(file.name);
  if (file.size > library.max_upload) {
    return fail(`${name} is too large. An upload can have at most ${library.max_upload / 1e6} MB.`);
  }
  const signal = searching.restart();
  byId("error").replaceChildren();
  say("Reading the picture", true);
  try {
    const { example } = await requestJson("api/search?top=1", { method: "POST", body: file, signal });
    searchByExample({ example });
  } catch (error) {
    if (!signal.aborted) fail(`Cannot search by ${name}. ${error.message}`);
  }
}

async function step(by) {
  const place = grid.hits.indexOf(viewer.hit) + by;
  if (place === grid.hits.length && shown.more) await amend({ n: shown.fetched + PAGE_SIZE });
  if (viewer.hit && grid.hits[place]) amend({ view: grid.hits[place].id });
}

/** Going back, where that leads to the same hits, leaves no entry that would open it again. */
function closeViewer() {
  if (history.state?.openedHere) history.back();
  else amend({ view: null });
}

byId("form").onsubmit = (event) => {
  event.preventDefault();
  searchByWords();
};
byId("rerank").onchange = () => byId("words").value.trim() && searchByWords();
byId("filter-form").onsubmit = (event) => {
  event.preventDefault();
  applyFilters();
};
byId("clear-filters").onclick = () => {
  byId("filter-form").reset();
  applyFilters();
};
byId("map-words").onchange = (event) => amend({ map: event.target.value });
byId("more").onclick = () => amend({ n: shown.fetched + PAGE_SIZE });
byId("example-picture").onload = (event) => (event.target.hidden = false);
byId("back-to-words").onclick = () => {
  const words = history.state?.words ?? { address: "" };
  searchFor(new URLSearchParams(words.address), { left: words.left });
  if (!words.left) byId("words").focus();
};

byId("choose").onclick = () => byId("upload").click();
byId("upload").onchange = (event) => {
  const [file] = event.target.files;
  event.target.value = ""; // so that the same file can be chosen again
  if (file) searchByFile(file);
};
addEventListener("paste", (event) => {
  const [file] = event.clipboardData.files;
  if (!file) return;
  event.preventDefault();
  searchByFile(file);
});
addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dragging");
});
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("drop", (event) => {
  document.body.classList.remove("dragging");
  const [file] = event.dataTransfer.files;
  if (!file) return;
  event.preventDefault();
  searchByFile(file);
});

history.scrollRestoration = "manual"; // the browser would try it before the hits are there
addEventListener("popstate", render);
amend({ token: null }); // a cookie holds it from here on, and so bookmarks do not
