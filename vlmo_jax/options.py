"""Dataclass fields that are config keys. A key's default and its limits are written once, here."""

import math
from collections.abc import Collection
from dataclasses import Field, field, fields
from typing import Any

from vlmo_jax.errors import UserError, unknown


def option(
    default: Any, *, low: float = 0, high: float = math.inf, choices: Collection[str] = ()
) -> Any:
    """A field with limits. A number in a plain field may be anything but negative."""
    return field(default=default, metadata={"low": low, "high": high, "choices": choices})


def check_limits(key: str, value: Any, declared: Field) -> None:
    choices = declared.metadata.get("choices")
    if choices and value is not None and value not in choices:
        raise unknown(key, value, choices)
    low, high = declared.metadata.get("low", 0), declared.metadata.get("high", math.inf)
    if isinstance(value, int | float) and not low <= value <= high:
        limits = f"from {low} to {high}" if high < math.inf else f"at least {low}"
        raise UserError(f"{key} must be {limits}, not {value}.")


def keys_of(group: Any) -> list[Field]:
    """The fields of a dataclass that are config keys."""
    return [each for each in fields(group) if each.metadata.get("key", True)]
