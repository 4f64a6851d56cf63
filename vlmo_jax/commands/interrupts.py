"""Makes Ctrl-C and SIGTERM stop a command, whatever it is doing."""

import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ExtensionFileLoader
from types import FrameType

AGAIN_SECONDS = 0.02
LOADING = ExtensionFileLoader.create_module.__code__, ExtensionFileLoader.exec_module.__code__


@contextmanager
def stoppable() -> Iterator[None]:
    """In this block both signals raise KeyboardInterrupt, so that clean-up runs.

    Python drops an exception that is raised in a finaliser or in a callback of the garbage
    collector, and JAX has such a callback. A compiled module may crash on one while it loads. In
    both cases the signal is sent again a moment later.
    """
    signalled = threading.Event()
    repeats: list[threading.Timer] = []
    other_hook = sys.unraisablehook

    def repeat_soon() -> None:
        to_main_thread = threading.main_thread().ident, signal.SIGTERM
        repeats.append(threading.Timer(AGAIN_SECONDS, signal.pthread_kill, to_main_thread))
        repeats[-1].start()

    def interrupt(number: int, frame: FrameType | None) -> None:
        signalled.set()
        if not _loads_a_compiled_module(frame):
            raise KeyboardInterrupt
        repeat_soon()

    def repeat_if_dropped(event: "sys.UnraisableHookArgs") -> None:
        if issubclass(event.exc_type, KeyboardInterrupt):
            repeat_soon()  # sent at once, it would be raised in this hook, and dropped again
        else:
            other_hook(event)

    numbers = [signal.SIGTERM]
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # as in a shell's background job
        numbers.append(signal.SIGINT)
    previous = {number: signal.signal(number, interrupt) for number in numbers}
    sys.unraisablehook = repeat_if_dropped
    try:
        yield
    except Exception as error:
        if signalled.is_set():  # compiled code may turn an interrupt into another error
            raise KeyboardInterrupt from error
        raise
    finally:
        for timer in repeats:
            timer.cancel()
        sys.unraisablehook = other_hook
        for number, handler in previous.items():
            signal.signal(number, handler)


def _loads_a_compiled_module(frame: FrameType | None) -> bool:
    return any(each.f_code in LOADING for each, _ in traceback.walk_stack(frame))
