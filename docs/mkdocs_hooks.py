"""Builds the site from pages that are written to be read in the repository.

The site has the repository's layout, so a relative link means the same in both. A link to source
code leads to a page that shows it.
"""

import json
import os
import re
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.structure.files import File, Files
from pymdownx.superfences import fence_code_format

import vlmo_jax

ROOT = Path(__file__).resolve().parents[1]
LINK = re.compile(r"(?<=\]\()[\w./-]+(?=\))")  # a relative one, with no anchor
PAGES_AND_PICTURES = (".md", ".png", ".jpg", ".svg")
SOURCE = ".source.md"


def on_config(config):
    """Renders the `math` and `mermaid` blocks that GitHub does."""

    def mathml(source, *_, **__):
        return f'<p style="overflow-x: auto">{convert(source.strip(), display="block")}</p>'

    fences = [
        {"name": "math", "class": "math", "format": mathml},
        {"name": "mermaid", "class": "mermaid", "format": fence_code_format},
    ]
    config.markdown_extensions.append("pymdownx.superfences")
    config.mdx_configs["pymdownx.superfences"] = {"custom_fences": fences}


def on_files(files, config):
    site = Files(file for file in files if file.src_dir != config.docs_dir)  # the theme's
    sources = set()

    def to_source_page(page, target):
        file = (page.parent / target).resolve()
        if file.suffix in PAGES_AND_PICTURES or not file.exists():
            return target
        sources.add(file)
        return os.path.relpath(file, page.parent) + SOURCE

    for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*")]:
        name = str(path.relative_to(ROOT))
        if path.suffix == ".md":
            text = path.read_text(encoding="utf-8")
            text = LINK.sub(lambda link, page=path: to_source_page(page, link[0]), text)
            site.append(generated(config, name, text))
        elif path.suffix in PAGES_AND_PICTURES:
            site.append(File(name, str(ROOT), config.site_dir, config.use_directory_urls))
    for path in sources:
        site.append(generated(config, f"{path.relative_to(ROOT)}{SOURCE}", source_page(path)))
    site.append(generated(config, "docs/reference.md", python_reference()))
    return site


def generated(config, name, text):
    file = File(name, None, config.site_dir, config.use_directory_urls)
    file.content_string = text
    return file


def python_reference():
    return "# Python reference\n\n" + "\n\n".join(f"::: vlmo_jax.{n}" for n in vlmo_jax.__all__)


def source_page(path):
    heading = f"---\nsearch:\n  exclude: true\n---\n# `{path.relative_to(ROOT)}`\n\n"
    if path.is_dir():
        return heading + "\n".join(f"- `{file.name}`" for file in sorted(path.glob("[!_.]*")))
    text = path.read_text(encoding="utf-8")
    if path.suffix != ".ipynb":
        return heading + fenced(text, "python" if path.suffix == ".py" else "text")
    cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(text)["cells"]]
    return heading + "\n\n".join(fenced(s, "python") if kind == "code" else s for kind, s in cells)


def fenced(text, language):
    return f"````{language}\n{text.rstrip()}\n````"
