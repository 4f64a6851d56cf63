"""Listens for the page's requests, in a terminal or under a notebook's cell."""

import ipaddress
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from vlmo_jax.errors import UserError
from vlmo_jax.search.querying.searcher import Follower
from vlmo_jax.search.wording import printable

try:
    import uvicorn

    from vlmo_jax.search.web.guard import new_token
    from vlmo_jax.search.web.routes import make_app
except ImportError as error:
    raise UserError(
        f"The page needs the `web` extra ({error}). In a clone: pip install -e '.[web]'"
    ) from error

LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")
MAX_ADDRESS = 256 * 1024  # bytes; the longest query takes 120,000 once it is percent-encoded
COLAB_HEIGHT = 800  # pixels


def serve(follower: Follower, host: str, port: int) -> None:
    token = new_token()
    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        is_private = ipaddress.ip_address(address).is_loopback
        # Colab's proxy has names of its own, and no browser runs on its machine.
        in_colab = "google.colab" in sys.modules
        hosts = (*LOOPBACK_NAMES, address, host) if is_private and not in_colab else ()
        searcher = follower.current()
        if searcher.embedder.run.config.text:  # compiles it, so that the first query is quick
            _ = searcher.embedder.nonsense
        with running(follower, listener, hosts, token) as thread:
            name = f"[{address}]" if ":" in address else address
            folder = printable(searcher.store.header.folder)
            page = f"http://{name}:{port}/?token={token}"
            # Not logged: a silenced logger would hide the only copy of the token.
            print(f"Searching {folder} at {page} (Ctrl-C stops it)", flush=True)
            if in_colab:
                from google.colab import output

                output.serve_kernel_port_as_iframe(port, path=f"/{token}/", height=COLAB_HEIGHT)
            while thread.is_alive():
                thread.join(0.5)  # a notebook's interrupt is only seen between waits


@contextmanager
def running(
    follower: Follower, listener: socket.socket, hosts: tuple[str, ...], token: str
) -> Iterator[threading.Thread]:
    """The server has a thread of its own, since a notebook's already runs an event loop."""
    config = uvicorn.Config(
        make_app(follower, hosts, token),
        http="h11",
        h11_max_incomplete_event_size=MAX_ADDRESS,
        log_level="error",
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        server.should_exit = True
        thread.join()


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host or LOOPBACK_NAMES[0], port), family=family)
    except (OSError, OverflowError) as error:
        raise UserError(
            f"Cannot listen on {host!r}, port {port}: {error}. Choose another --port or --host."
        ) from error
