"""Train and use vision-language retrieval models in JAX.

`__init__.pyi` lists the public names. They load on first use, so importing touches no device.
"""

import lazy_loader

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in __all__:
        from vlmo_jax.installation import check_platform  # not above: a bare JAX lacks tqdm

        check_platform()
    return _load(name)
