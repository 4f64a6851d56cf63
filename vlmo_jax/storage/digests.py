"""Short names for contents."""

import numpy as np
import xxhash


def digest(*parts: bytes | np.ndarray) -> str:
    """Equal for equal bytes. Stored indexes hold such digests, so it must never change."""
    hasher = xxhash.xxh3_128()
    for part in parts:
        # Viewed as bytes, since Python's buffers know no bfloat16.
        content = part if isinstance(part, bytes) else np.ravel(part).view(np.uint8).data
        hasher.update(len(content).to_bytes(8, "little"))
        hasher.update(content)
    return hasher.hexdigest()
