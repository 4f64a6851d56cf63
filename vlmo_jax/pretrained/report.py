"""What loading did with each tensor."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, fields


@dataclass(frozen=True)
class Report:
    """The paths of a model's tensors, by what became of them."""

    loaded: tuple[str, ...]
    resized: tuple[str, ...] = ()
    fresh: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    idle: tuple[str, ...] = ()  # kept, but of heads whose objectives were not passed to `load`

    def __str__(self) -> str:
        lines = []
        for field in fields(self):
            paths = getattr(self, field.name)
            if field.name == "idle" and not paths:
                continue
            names = module_names(paths, depth=1 if field.name == "loaded" else 3)
            lines.append(f"  {field.name:8}{len(paths):4} tensors  {', '.join(names)}".rstrip())
        return "\n".join(lines)


def module_names(paths: Iterable[str], depth: int) -> list[str]:
    """Names cut to `depth` parts, with the layers of each folded into a range."""
    layers = defaultdict(set)
    for path in paths:
        name = re.sub(r"/(kernel|bias|scale)$", "", "/".join(path.split("/")[:depth]))
        number = re.search(r"(?<=layer_)\d+|(?<=\.)\d+(?=\.)", name)
        if number:
            layers[name[: number.start()], name[number.end() :]].add(int(number[0]))
        else:
            layers[name, ""] = set()
    return [before + _span(numbers) + after for (before, after), numbers in sorted(layers.items())]


def _span(numbers: set[int]) -> str:
    return f"{min(numbers)}..{max(numbers)}" if len(numbers) > 1 else "".join(map(str, numbers))
