"""The memory that a step needs, and what to change if it does not fit."""

import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

GIB = 2**30
STATE_SHARE = 0.5  # weights and moments that fill more of a device are sharded first


class Need(NamedTuple):
    """The bytes that a step needs of one device, beside those that it may have."""

    capacity: float
    state: int
    batches: int = 0
    scratch: int = 0  # the compiler's, for all that the step computes on its way
    gradients: int = 0  # about how much of the scratch memory does not shrink with the rows
    other: int = 0
    refusal: str = ""  # why there are no figures, if the compiler found the step too large

    @property
    def total(self) -> float:
        return math.inf if self.refusal else self.state + self.batches + self.scratch + self.other

    @property
    def fits(self) -> bool:
        return not self.refusal and self.total <= self.capacity

    @property
    def excess(self) -> float:
        """How many times too large the activations are."""
        if self.refusal:  # which does not say by how much
            return 2
        activations = max(self.scratch - self.gradients, 0)
        room = self.capacity - (self.total - activations)
        return activations / max(room, 1)


class Footprint(NamedTuple):
    """The config keys that trade time for memory, and change no result."""

    remat: bool
    accumulation: int
    sharding: str
    shard_group: int = 0

    @classmethod
    def of(cls, config: Any) -> "Footprint":
        """A key that is not set starts at its quickest value."""
        return cls(
            bool(config.remat), config.accumulation or 1, config.sharding, config.shard_group
        )

    def flags(self, given: "Footprint") -> str:
        """The command-line flags that turn `given` into this."""
        changed = {k: v for k, v in self._asdict().items() if v != getattr(given, k)}
        return " ".join(f"--config.{key}={value}" for key, value in changed.items())


class Leeway(NamedTuple):
    """The ways in which a run's footprint can shrink."""

    rows: int  # of the batch, on one device
    devices: int
    on_a_cpu: bool = False
    keys: Collection[str] = Footprint._fields  # those that may change

    def unset_in(self, config: Any) -> "Leeway":
        """What a run may choose by itself."""
        return self._replace(keys=[key for key in self.keys if getattr(config, key) is None])

    def smaller(self, tried: Footprint, need: Need) -> Footprint | None:
        """The next thing to try, or None if nothing is left.

        Accumulation repeats the dual encoder's forward pass, and remat repeats every forward pass.
        So accumulation comes first, except on many accelerators, which would exchange weights or
        gradients again for each part.
        """
        sharded = self._sharded(tried)
        if sharded and need.state > STATE_SHARE * need.capacity:
            return sharded
        if need.state >= need.capacity:
            return None
        in_parts, with_remat = self._in_more_parts(tried, need.excess), self._with_remat(tried)
        if self.on_a_cpu or self.devices == 1:
            return in_parts or with_remat or sharded
        return with_remat or in_parts or sharded

    def shrink(self, first: Footprint, measure: Callable[[Footprint], Need]) -> Footprint:
        """The first footprint that fits, or else the one that comes nearest."""
        needs: dict[Footprint, Need] = {}
        footprint: Footprint | None = first
        while footprint:
            need = needs[footprint] = measure(footprint)
            if need.fits:
                return footprint
            footprint = self.smaller(footprint, need)
        return min(needs, key=lambda each: needs[each].total)

    def _sharded(self, tried: Footprint) -> Footprint | None:
        if "sharding" not in self.keys or self.devices == 1 or tried.sharding == "full":
            return None
        return tried._replace(sharding="full", shard_group=0)

    def _with_remat(self, tried: Footprint) -> Footprint | None:
        if "remat" not in self.keys or tried.remat:
            return None
        return tried._replace(remat=True)

    def _in_more_parts(self, tried: Footprint, excess: float) -> Footprint | None:
        if "accumulation" not in self.keys or tried.accumulation == self.rows:
            return None
        more = (n for n in range(tried.accumulation + 1, self.rows) if self.rows % n == 0)
        enough = (n for n in more if n >= tried.accumulation * excess)
        return tried._replace(accumulation=next(enough, self.rows))
