"""The search page and its JSON routes, which need the `web` extra."""
