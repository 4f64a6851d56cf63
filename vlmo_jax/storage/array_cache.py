"""Arrays on a disk, each under the hash of what it was computed from."""

import hashlib
import uuid
import zlib
from pathlib import Path

import numpy as np

CHECKSUM_BYTES = 4


def digest(*parts: bytes | np.ndarray) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        content = part if isinstance(part, bytes) else np.asarray(part).tobytes()
        hasher.update(len(content).to_bytes(8, "little") + content)
    return hasher.hexdigest()[:32]


class ArrayCache:
    """A file for each array: its bytes, then their CRC-32. Many processes may share the folder."""

    def __init__(self, folder: Path, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.folder, self._shape, self._dtype = folder, shape, dtype

    def get(self, key: str) -> np.ndarray | None:
        """None if it is absent or damaged."""
        try:
            stored = memoryview(self._file(key).read_bytes())
        except FileNotFoundError:
            return None
        content = stored[:-CHECKSUM_BYTES]
        if not content or stored[-CHECKSUM_BYTES:] != _checksum(content):
            return None
        return np.frombuffer(content, self._dtype).reshape(self._shape)

    def put(self, key: str, array: np.ndarray) -> None:
        file, content = self._file(key), array.tobytes()
        file.parent.mkdir(parents=True, exist_ok=True)
        scratch = file.with_name(f".{uuid.uuid4().hex}")
        try:
            scratch.write_bytes(content + _checksum(content))
            scratch.replace(file)
        finally:
            scratch.unlink(missing_ok=True)

    def _file(self, key: str) -> Path:
        return self.folder / key[:2] / key


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(CHECKSUM_BYTES, "little")
