"""Groups a stream of cases into batches of bounded memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from itertools import chain
from typing import Any

from bix_studio.transform.batch import MAX_BATCH_CELLS, DocumentSink
from bix_studio.transform.decoding.packed_documents import sum_document_sizes

BATCH_BYTES = 20 * 2**20
MAX_BATCH_CASES = 20_000
# Decoding has a fixed cost for each group, so groups are merged until they reach one of these.
MIN_GROUP_BYTES = 2**20
MIN_GROUP_CASES = 4000

# The fraction of BATCH_BYTES and MAX_BATCH_CELLS that a batch may fill. A run lowers it to stay
# within its memory limit.
batch_scale = ContextVar("batch_scale", default=1.0)

DocumentSinkFactory = Callable[[], DocumentSink]
type _Group[Metadata] = tuple[Sequence[Metadata], Sequence[Any]]


def iter_batches[Metadata](
    groups: Iterable[_Group[Metadata]],
    create_sink: DocumentSinkFactory,
    *,
    max_cases: int = 0,
    measure_bytes: Callable[[Sequence[Any]], int] = sum_document_sizes,
    must_share_batch: Callable[[Metadata, Metadata], bool] = lambda *_: False,
) -> Iterator[tuple[list[Metadata], DocumentSink]]:
    """Yield the metadata of each batch's cases, and a new sink that has their documents.

    Each of `groups` pairs the metadata and the documents of a few cases. A sink that decodes them
    as they arrive need not keep them, and ends a batch that long lists have filled. Cases
    that `must_share_batch` extend a full batch by up to MAX_BATCH_CASES. A table without
    documents passes its rows instead, for `measure_bytes`.
    """
    max_cases = max_cases or MAX_BATCH_CASES
    max_cells = MAX_BATCH_CELLS * batch_scale.get()
    max_bytes = BATCH_BYTES * batch_scale.get()
    batch: list[Metadata] = []
    sink = create_sink()
    byte_count = 0
    for metadata, documents in _merge_small_groups(groups, measure_bytes):
        start = 0
        while start < len(documents):
            is_memory_full = sink.cell_count >= max_cells or byte_count >= max_bytes
            remaining_count = 0 if is_memory_full else max_cases - len(batch)
            if remaining_count <= 0 and (
                len(batch) >= max_cases + MAX_BATCH_CASES
                or not must_share_batch(batch[-1], metadata[start])
            ):
                yield batch, sink
                batch = []
                sink = create_sink()
                byte_count = 0
                remaining_count = max_cases
            end = start + sink.add_documents(documents[start : start + max(remaining_count, 1)])
            batch += metadata[start:end]
            byte_count += measure_bytes(documents[start:end])
            start = end
        del metadata, documents  # Free them before the next group is read.
    if batch:
        yield batch, sink


def _merge_small_groups[Metadata](
    groups: Iterable[_Group[Metadata]], measure_bytes: Callable[[Sequence[Any]], int]
) -> Iterator[_Group[Metadata]]:
    min_bytes = min(MIN_GROUP_BYTES, BATCH_BYTES * batch_scale.get() / 4)
    pending: list[_Group[Metadata]] = []
    case_count = 0
    byte_count = 0
    for metadata, documents in groups:
        group_bytes = measure_bytes(documents) if documents else 0
        if pending and group_bytes >= min_bytes:  # Merging it could copy a huge document.
            yield _join_groups(pending)
            pending = []
        pending.append((metadata, documents))
        case_count += len(documents)
        byte_count += group_bytes
        if case_count >= MIN_GROUP_CASES or byte_count >= min_bytes:
            yield _join_groups(pending)
            pending = []
            case_count = 0
            byte_count = 0
        del metadata, documents
    if pending:
        yield _join_groups(pending)


def _join_groups[Metadata](groups: list[_Group[Metadata]]) -> _Group[Metadata]:
    if len(groups) == 1:
        return groups[0]
    metadata, documents = zip(*groups, strict=True)
    return list(chain.from_iterable(metadata)), list(chain.from_iterable(documents))
