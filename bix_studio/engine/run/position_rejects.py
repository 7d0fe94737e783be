"""Finds rejected cases that have no key again, after their source file has been edited.

Such a reject is known only by its position, which an edit can shift. The run that rejects it stores
a digest of each record of the file, and a retry takes the records that it had not accepted.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

from bix_studio.errors import UsageError
from bix_studio.formatting import format_count
from bix_studio.messages import Message, name_option
from bix_studio.sources.base import ReadRequest, Source
from bix_studio.state.reject_files import (
    FileSnapshot,
    group_positions_by_file,
    list_position_rejects,
    list_snapshot_files,
    load_file_snapshot,
    save_file_snapshot,
)
from bix_studio.state.runs import RunRecord
from bix_studio.transform.batch import Document, RawDocumentSink
from bix_studio.transform.decoding.documents import to_document_bytes
from bix_studio.transform.extractor import UNREADABLE_RECORDS

RECORDS_PER_CHUNK = 10_000

_FULL_RUN_HINT = Message(
    t"Run the rule again instead; for a delta rule, with {name_option('--reconcile')}."
)

type Digests = NDArray[np.uint64]


def iter_file_records(source: Source, file_name: str) -> Iterator[Document]:
    """Yield the undecoded records of one source file."""
    other_files = frozenset(source.get_file_signatures()) - {file_name}
    reader = source.create_reader(ReadRequest(paths=(), unchanged_files=other_files))
    for chunk in reader.iter_preview_chunks(RECORDS_PER_CHUNK):
        for batch in reader.read_chunk(chunk):
            assert isinstance(batch.documents, RawDocumentSink)
            yield from batch.documents


def save_reject_positions(
    source: Source,
    record: RunRecord,
    signatures: dict[str, str],
    unread_files: Container[str],
    check_cancelled: Callable[[], None],
) -> None:
    """Store a snapshot of each file in which the run rejected a case by position.

    A file that had such rejects only in earlier runs gets an empty one, which closes them.
    """
    if not signatures:
        return
    rejects = list_position_rejects(record)
    own_keys = (key for run_number, key in rejects if run_number == record.number)
    own_files = group_positions_by_file(own_keys, signatures)
    for file_name in group_positions_by_file((key for _, key in rejects), signatures):
        if file_name in unread_files:
            continue
        digests = b""
        if file_name in own_files:
            digests = _compute_digests(source, file_name, check_cancelled).tobytes()
        if source.get_file_signatures().get(file_name) == signatures[file_name]:
            save_file_snapshot(record, file_name, FileSnapshot(signatures[file_name], digests))


def locate_retry_keys(
    source: Source, record: RunRecord, keys: frozenset[str], check_cancelled: Callable[[], None]
) -> frozenset[str]:
    """Return `keys` with each position replaced by that of the same case in the current file.

    Raise UsageError if a file has changed too much to tell.
    """
    signatures = source.get_file_signatures()
    keys_by_run = defaultdict[int, list[str]](list)
    for run_number, key in list_position_rejects(record):
        keys_by_run[run_number].append(key)
    old_keys: set[str] = set()
    # An edit may have made a rejected case unreadable, which must not count as its deletion.
    new_keys = {UNREADABLE_RECORDS} if signatures else set()
    for run_number, run_keys in keys_by_run.items():
        file_names = signatures.keys() | list_snapshot_files(run_number)
        for file_name, positions in group_positions_by_file(run_keys, file_names).items():
            if file_name not in signatures:
                raise UsageError(
                    f"{file_name} has rejected cases, but is no longer in the source.",
                    f"Put the file back to retry them. {_FULL_RUN_HINT}",
                )
            old_keys.update(f"{file_name}#{position}" for position in positions)
            snapshot = load_file_snapshot(run_number, file_name)
            if snapshot is None:
                raise UsageError(
                    f"{file_name} has rejected cases without a key, and the run that rejected them"
                    " stored nothing by which to find them.",
                    _FULL_RUN_HINT,
                )
            if snapshot.signature != signatures[file_name]:
                digests = _compute_digests(source, file_name, check_cancelled)
                positions = _find_edited_positions(file_name, snapshot, positions, digests)
            new_keys.update(f"{file_name}#{position}" for position in positions)
    return (keys - old_keys) | new_keys


def _find_edited_positions(
    file_name: str, snapshot: FileSnapshot, rejected_positions: set[int], digests: Digests
) -> set[int]:
    """Return the positions of the records in `digests` that the earlier run did not accept."""
    rejected_indices = [position - 1 for position in rejected_positions]
    accepted = np.sort(np.delete(np.frombuffer(snapshot.digests, np.uint64), rejected_indices))
    # A file may repeat a record, so each accepted record accounts for only one occurrence.
    order = np.argsort(digests, kind="stable")
    sorted_digests = digests[order]
    occurrence_indices = np.arange(len(digests)) - np.searchsorted(sorted_digests, sorted_digests)
    accepted_counts = np.searchsorted(accepted, sorted_digests, "right") - np.searchsorted(
        accepted, sorted_digests
    )
    indices = order[occurrence_indices >= accepted_counts]
    if len(indices) > len(rejected_positions):
        raise UsageError(
            f"{file_name} has {len(indices):,} new or changed records but had only"
            f" {format_count(len(rejected_positions), 'reject')} without a key,"
            " so a retry cannot tell which to extract.",
            _FULL_RUN_HINT,
        )
    return {index + 1 for index in indices.tolist()}


def _compute_digests(
    source: Source, file_name: str, check_cancelled: Callable[[], None]
) -> Digests:
    digests = bytearray()
    for index, document in enumerate(iter_file_records(source, file_name)):
        if index % RECORDS_PER_CHUNK == 0:
            check_cancelled()
        data = to_document_bytes(document) if isinstance(document, bytes | str) else b""
        digests += xxh3_64_digest(data.strip())  # An editor may change the line terminators.
    return np.frombuffer(digests, np.uint64)
