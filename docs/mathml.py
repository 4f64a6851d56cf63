"""Renders the manual's `math` blocks, which GitHub draws by itself, for the site."""

from latex2mathml.converter import convert


def fence(source, *_, **__):
    return f'<p style="overflow-x: auto">{convert(source.strip(), display="block")}</p>'
