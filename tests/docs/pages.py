"""Reads the manual's pages and notebooks: their blocks, commands, links and headings."""

import ast
import json
import re
import shlex
from functools import cache

from markdown_it import MarkdownIt

from tests.helpers import ROOT

NOTEBOOKS = sorted(ROOT.glob("colab/*.ipynb"))
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md")), *NOTEBOOKS]
SHELL = ("", "sh", "bash")  # a block of output is marked `text`
COMMAND = re.compile(r"(?:^|\s|bin/)(?:vlmo (?=\S)|python (train|eval)\.py)(.*)")


def name(page):
    return str(page.relative_to(ROOT))


def cells(notebook, kind):
    every = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
    return ["".join(cell["source"]) for cell in every if cell["cell_type"] == kind]


@cache
def tokens(page):
    text = "\n\n".join(cells(page, "markdown")) if page in NOTEBOOKS else page.read_text("utf-8")
    return MarkdownIt().enable("table").parse(text)


def blocks(page, *languages):
    fenced = [t.content for t in tokens(page) if t.type == "fence" and t.info in languages]
    return fenced + (cells(page, "code") if page in NOTEBOOKS and "python" in languages else [])


def inline(page):
    return [child for token in tokens(page) for child in token.children or ()]


def code_spans(page):
    return [token.content for token in inline(page) if token.type == "code_inline"]


def shell_lines(page, chosen=slice(None)):
    """Each line of the shell blocks, joined with its continuations and without its comment."""
    text = "".join(blocks(page, *SHELL)[chosen]).replace("\\\n", " ")
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines())
    return [line for line in lines if line]


def commands(page, chosen=slice(None)):
    """What `vlmo` is given, in the shell blocks and by a notebook's function of that name."""
    found = []
    for line in shell_lines(page, chosen):
        if match := COMMAND.search(line):
            verb, rest = match[1] or "", match[2]
            if rest.count("'") % 2:  # the end of `ssh --command='...'`
                rest = rest.removesuffix("'")
            found.append(shlex.split(f"{verb} {rest}"))
    for block in blocks(page, "python"):
        for node in ast.walk(ast.parse(block)):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "vlmo":
                found.append([_as_text(argument) for argument in node.args])
    return found


def _as_text(node):
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_as_text, node.values))
    return node.value if isinstance(node, ast.Constant) else "1"  # any flag takes a 1


def links(page):
    """The target of each link and picture, and the link's text if that is code."""
    children = inline(page)
    for token, following in zip(children, [*children[1:], None], strict=True):
        if token.type == "image":
            yield token.attrs["src"], ""
        elif token.type == "link_open":
            yield token.attrs["href"], following.content if following.type == "code_inline" else ""


def anchors(page):
    """As GitHub names them."""
    every = tokens(page)
    titles = (every[n + 1] for n, token in enumerate(every) if token.type == "heading_open")
    texts = ("".join(child.content for child in title.children) for title in titles)
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in texts}
