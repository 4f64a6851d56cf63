"""The search page: a query box, a choice of word, and a grid of hits."""

from collections.abc import Callable
from html import escape
from pathlib import Path
from urllib.parse import urlencode

import gradio as gr

from vlmo_jax.errors import UserError
from vlmo_jax.search.index import Hit
from vlmo_jax.search.wording import printable, span

Hits = dict[int, Hit]  # by id
HITS, RERANKED, MOST_WORDS = 24, 48, 24
CSS = """
.hits { display: grid; gap: 16px; grid-template-columns: repeat(auto-fill, minmax(230px, 1fr)); }
.hits figure { margin: 0; min-width: 0; }
.hits img, .hits video { width: 100%; aspect-ratio: 4 / 3; object-fit: contain; margin: 0;
    background: var(--background-fill-secondary); border-radius: 6px; }
.hits figcaption { font-size: 13px; overflow-wrap: anywhere; }
.hits figcaption a { padding: 0; }
"""


def make_page(search: Callable[[str, int, int], Hits], folder: Path, can_rerank: bool) -> gr.Blocks:
    """`search` takes the words, the number of hits and the number to re-rank."""

    def on_query(text: str, rerank: bool) -> tuple[Hits, str, gr.Radio]:
        try:
            hits = search(text, HITS, RERANKED if rerank else 0)
        except UserError as error:
            return {}, f'<p role="alert">{_text(str(error))}</p>', gr.Radio(value="", visible=False)
        words = list(dict.fromkeys(text.split()))[:MOST_WORDS]
        choices = [("no map", ""), *((printable(each), each) for each in words)]
        return hits, grid(hits, folder), gr.Radio(choices, value="", visible=True)

    def on_word(hits: Hits, word: str) -> str:
        return grid(hits, folder, word)

    with gr.Blocks(title="vlmo search", analytics_enabled=False, fill_width=True) as page:
        query = gr.Textbox(label="Search", max_lines=1, autofocus=True, submit_btn=True)
        rerank = gr.Checkbox(label="Re-rank with the ITM head", visible=can_rerank)
        word = gr.Radio([("no map", "")], value="", label="Attention map of", visible=False)
        shown, hits = gr.HTML(), gr.State({})
        triggers = [query.submit, rerank.input]
        gr.on(triggers, on_query, [query, rerank], [hits, shown, word], trigger_mode="always_last")
        word.input(on_word, [hits, word], shown, trigger_mode="always_last")
    return page


def grid(hits: Hits, folder: Path, word: str = "") -> str:
    """With a word, each hit shows that word's map. A video's is of its middle frame."""
    cells = []
    for id, hit in hits.items():
        name, address = _text(Path(hit.file).relative_to(folder).as_posix()), f"hits/{id}"
        if word:
            media = f'<img src="{address}/map?{urlencode({"word": word})}" alt="{name}">'
        elif hit.start is None:
            media = f'<img src="{address}/thumbnail" alt="{name}">'
        else:
            sources = f'src="{address}/clip" poster="{address}/thumbnail"'
            media = f'<video {sources} preload="none" controls loop playsinline></video>'
        time = "" if hit.start is None else f"#t={hit.start:.1f}"
        link = f'<a href="{address}/file{time}" target="_blank"><bdi>{name}</bdi></a>'
        caption = f"<b>{hit.score:.3f}</b> {link} {span(hit.start, hit.end)}"
        cells.append(f"<figure>{media}<figcaption>{caption}</figcaption></figure>")
    return f'<div class="hits">{"".join(cells)}</div>'


def _text(text: str) -> str:
    return escape(printable(text))
