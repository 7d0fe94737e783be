"""Documents that lie end to end in one buffer, so that no Python object is made for each."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import cast, overload

import numpy as np
import pyarrow as pa

from bix_studio.transform.batch import Document, Indices
from bix_studio.transform.kernels.arrow_buffers import ArrowStrings, get_string_buffers


class PackedDocuments(Sequence[Document]):
    """An Arrow binary array as a sequence of documents. The decoder reads it without a copy."""

    def __init__(self, array: ArrowStrings) -> None:
        self.array = array

    @classmethod
    def join(cls, texts: Sequence[bytes]) -> PackedDocuments:
        """Copy `texts` into one buffer."""
        offsets = np.zeros(len(texts) + 1, np.int32)
        np.cumsum(np.fromiter(map(len, texts), np.int32, len(texts)), out=offsets[1:])
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(texts))]
        return cls(pa.Array.from_buffers(pa.binary(), len(texts), buffers))

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[Document]:
        yield from self.array.to_pylist()

    @overload
    def __getitem__(self, index: int) -> Document: ...
    @overload
    def __getitem__(self, index: slice) -> PackedDocuments: ...
    def __getitem__(self, index: int | slice) -> Document | PackedDocuments:
        item = self.array[index]
        return PackedDocuments(item) if isinstance(index, slice) else item.as_py()


class PackedDocumentSink:
    """A `DocumentSink` that stores documents without decoding or unpacking them."""

    cell_count = 0

    def __init__(self) -> None:
        self._parts: list[Sequence[Document]] = []

    def add_documents(self, documents: Sequence[Document]) -> int:
        """Keep all `documents` and return their number."""
        self._parts.append(documents)
        return len(documents)

    def pop_documents(self) -> Sequence[Document]:
        """Remove and return all documents, packed if each part was."""
        parts = self._parts
        self._parts = []
        arrays = [part.array for part in parts if isinstance(part, PackedDocuments)]
        if not arrays or len(arrays) < len(parts):
            return [document for part in parts for document in part]
        return PackedDocuments(arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays))


def measure_documents(documents: Sequence[Document]) -> Indices:
    """Return the length of each document; 0 for one that is neither text nor bytes."""
    if isinstance(documents, PackedDocuments):
        return np.diff(get_string_buffers(documents.array).offsets).astype(np.int64)
    with suppress(TypeError):  # Fast path: every document has a length.
        return np.fromiter(map(len, cast(Sequence[bytes], documents)), np.int64, len(documents))
    sizes = [len(document) if isinstance(document, bytes | str) else 0 for document in documents]
    return np.array(sizes, np.int64)


def sum_document_sizes(documents: Sequence[Document]) -> int:
    """Return the total length of `documents`."""
    return int(measure_documents(documents).sum())
