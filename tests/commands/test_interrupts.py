"""A signal stops a command, also where Python would drop its exception."""

import gc
import signal
import time
from contextlib import suppress
from importlib.machinery import ExtensionFileLoader

import pytest

from vlmo_jax.commands import search


def in_the_collector(number):
    def callback(phase, info):
        gc.callbacks.remove(callback)
        signal.raise_signal(number)

    gc.callbacks.append(callback)
    gc.collect(0)


def in_a_finaliser(number):
    type("Doomed", (), {"__del__": lambda _: signal.raise_signal(number)})()


def in_compiled_code(number):
    try:
        signal.raise_signal(number)
    except KeyboardInterrupt:
        raise ImportError("initialization failed") from None


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("send", [in_the_collector, in_a_finaliser, in_compiled_code])
def test_a_signal_stops_the_command(send, number, vlmo, monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    monkeypatch.setattr(search, "main", lambda _: (send(number), time.sleep(20)))
    assert vlmo("search") == (130, "Interrupted.\n")
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_compiled_module_finishes_loading_first(vlmo, monkeypatch):
    loaded = []

    class Spec:  # which the loader reads from compiled code
        @property
        def name(self):
            signal.raise_signal(signal.SIGTERM)
            loaded.append(True)
            raise ImportError

    def load_and_work(arguments):
        with suppress(ImportError):
            ExtensionFileLoader("module", "module.so").create_module(Spec())
        time.sleep(20)

    monkeypatch.setattr(search, "main", load_and_work)
    assert vlmo("search") == (130, "Interrupted.\n") and loaded
