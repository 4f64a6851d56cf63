"""Makes Ctrl-C and SIGTERM stop a command, whatever it is doing."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

AGAIN_SECONDS = 0.02


@contextmanager
def stoppable() -> Iterator[None]:
    """In this block both signals raise KeyboardInterrupt, so that clean-up runs.

    Python drops an exception that is raised in a finaliser or in a callback of the garbage
    collector, and JAX has such a callback. The signal is then sent again.
    """
    signalled = threading.Event()
    repeats: list[threading.Timer] = []
    other_hook = sys.unraisablehook

    def interrupt(number: int, frame: object) -> None:
        signalled.set()
        raise KeyboardInterrupt

    def repeat_if_dropped(event: "sys.UnraisableHookArgs") -> None:
        if not issubclass(event.exc_type, KeyboardInterrupt):
            other_hook(event)
            return
        # Sent at once, it would be raised in this hook, and dropped again.
        to_main_thread = threading.main_thread().ident, signal.SIGTERM
        repeats.append(threading.Timer(AGAIN_SECONDS, signal.pthread_kill, to_main_thread))
        repeats[-1].start()

    numbers = [signal.SIGTERM]
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # as in a shell's background job
        numbers.append(signal.SIGINT)
    previous = {number: signal.signal(number, interrupt) for number in numbers}
    sys.unraisablehook = repeat_if_dropped
    try:
        yield
    except Exception as error:
        if signalled.is_set():  # a compiled module turns an interrupt into an ImportError
            raise KeyboardInterrupt from error
        raise
    finally:
        for timer in repeats:
            timer.cancel()
        sys.unraisablehook = other_hook
        for number, handler in previous.items():
            signal.signal(number, handler)
