"""A small cache that the server's threads share."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Recent(Generic[Key, Value]):
    """Keeps the `size` values that were used last, and hands the others to `drop`."""

    def __init__(self, size: int, drop: Callable[[Value], None] = lambda _: None) -> None:
        self._size, self._drop, self._lock = size, drop, threading.Lock()
        self._values: OrderedDict[Key, Value] = OrderedDict()

    def get(self, key: Key) -> Value | None:
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
            return self._values.get(key)

    def put(self, key: Key, value: Value) -> Value:
        """Gives what is kept, which is the earlier value if two threads have made one."""
        with self._lock:
            if key in self._values:
                self._drop(value)
            kept = self._values.setdefault(key, value)
            if len(self._values) > self._size:
                self._drop(self._values.popitem(last=False)[1])
            return kept

    def get_or_make(self, key: Key, make: Callable[[], Value]) -> Value:
        found = self.get(key)
        return self.put(key, make()) if found is None else found
