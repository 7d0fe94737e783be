"""Positions in staged files, from which an interrupted run can continue to append."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from _hashlib import HASH

BLOCK_BYTES = 2**20


class FilePosition(NamedTuple):
    """How much of a staged file had been written at a checkpoint."""

    name: str
    table_name: str
    size: int
    row_count: int
    checksum: str  # SHA-256 of the first `size` bytes.


class VerifiedPrefix(NamedTuple):
    """A position that the file's content matches, and the hash object that continues from it."""

    position: FilePosition
    hash: HASH


class PrefixVerifier:
    """Checks the files in `directory` against successive checkpoints, reading each byte once."""

    def __init__(self, directory: Path) -> None:
        self.prefixes: dict[str, VerifiedPrefix] = {}  # By file name, in order of creation.
        self._directory = directory

    def try_advance(self, positions: Iterable[FilePosition]) -> bool:
        """Move to `positions` if the files match all of them; otherwise change nothing."""
        try:
            prefixes = [self._hash_up_to(position) for position in positions]
        except FileNotFoundError:
            return False
        if any(prefix.hash.hexdigest() != prefix.position.checksum for prefix in prefixes):
            return False
        self.prefixes |= {prefix.position.name: prefix for prefix in prefixes}
        return True

    def _hash_up_to(self, position: FilePosition) -> VerifiedPrefix:
        previous = self.prefixes.get(position.name)
        file_hash = previous.hash.copy() if previous else hashlib.sha256()
        with (self._directory / position.name).open("rb") as stream:
            stream.seek(previous.position.size if previous else 0)
            while block := stream.read(min(BLOCK_BYTES, position.size - stream.tell())):
                file_hash.update(block)
        return VerifiedPrefix(position, file_hash)
