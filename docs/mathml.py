"""Renders the manual's `math` blocks, which GitHub draws by itself, for the site."""

from latex2mathml.converter import convert


def fence(source, *_, **__):
    return f'<p style="overflow: auto hidden">{convert(source.strip(), display="block")}</p>'
