"""Compares a batch of cases with the delta state to find the changed ones. Runs in workers."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from enum import Enum, auto

import numpy as np
import pyarrow.compute as pc
from xxhash import xxh3_128_digest

from bix_studio.plan.filters import FilterExpression
from bix_studio.rules.logic import And
from bix_studio.rules.property_path import PropertyPath
from bix_studio.rules.timestamps import timestamp_sort_key
from bix_studio.rules.value_types import DataType
from bix_studio.state.delta import (
    MISSING_KEY_PREFIX,
    UNREADABLE_KEY_PREFIX,
    CaseStatus,
    DeltaStore,
    KeyLocation,
    KeyVersion,
    PublishedVersion,
)
from bix_studio.transform.arrow_strings import to_mask
from bix_studio.transform.batch import CaseBatch, Mask, Reject
from bix_studio.transform.extractor import ExtractionResult
from bix_studio.transform.filter_evaluation import evaluate_filter
from bix_studio.transform.flatten import TableBatch, compute_row_hashes
from bix_studio.transform.type_conversion import convert_column

DUPLICATE_KEY_REASON = "several cases have this key, and a delta requires unique keys"


def get_watermark_values(
    cases: CaseBatch, watermark_path: PropertyPath | None, time_zone: tzinfo
) -> list[str | None]:
    """Return each case's watermark property as a UTC timestamp, or None if it has no valid one."""
    if watermark_path is None:
        return [None] * cases.case_count
    raw_values = cases.get_filter_values(watermark_path)
    timestamps, _ = convert_column(raw_values, DataType("datetime"), time_zone)
    return list(timestamps.to_pylist())


def parse_file_position(text: str) -> tuple[str, int]:
    """Split `file#position` into the file name and the position."""
    file_name, _, position = text.rpartition("#")
    return file_name, int(position)


class ComparisonMode(Enum):
    """How a run uses the published versions of its cases."""

    CHANGES = auto()  # Write changed cases, and remove those that the filter now excludes.
    RECONCILE = auto()  # The same, and report rejects again.
    RETRY = auto()  # Write changed cases, and report rejects again.
    RECORD = auto()  # For a run that is not a delta: write all but outdated cases, and note them.


@dataclass(frozen=True, kw_only=True)
class ChangeDetector:
    """Decides which cases a run must write or remove, by comparing row hashes with `store`."""

    store: DeltaStore
    mode: ComparisonMode
    watermark_path: PropertyPath | None
    time_zone: tzinfo
    window: FilterExpression = field(default_factory=And)
    file_order: dict[str, int] | None = None  # For a file source: each file's index, oldest first.
    has_case_versions: bool = False  # The source may have an older version than was delivered.
    start_time: str | None = None  # Skip the undelivered cases that last changed before this.
    writes_unchanged: bool = False  # The destination may differ from the stored hashes.
    writes_outdated: bool = False  # Write a file's version even if a newer one was delivered.
    notes_unchanged: bool = False  # Unread keys are examined after the run.
    counts_rows: bool = False  # The target is a database, in which rows can be counted.
    is_target_verified: bool = False  # A later run would notice if this run's rows were deleted.

    def detect_changes(
        self, cases: CaseBatch, extraction: ExtractionResult
    ) -> tuple[Mask, list[KeyVersion]]:
        """Return the mask of matching cases to skip as unchanged, and the key versions to store.

        Cases with a duplicate key are added to `extraction.rejects`.
        """
        keys: list[str | None] = extraction.keys.to_pylist()
        if self.mode is ComparisonMode.RECORD:
            return self._record_writes(cases, extraction, keys)
        superseded_mask = self._find_superseded_cases(cases, keys)
        rows: list[int] = np.flatnonzero(extraction.match_mask & ~superseded_mask).tolist()
        duplicate_keys = _reject_duplicate_keys(extraction, keys, rows)
        read_versions = self._build_versions(cases, extraction, keys, rows, duplicate_keys)
        if self.mode is not ComparisonMode.RETRY:
            in_window = evaluate_filter(self.window, cases, self.time_zone).possible
            excluded_mask = in_window & ~extraction.match_mask & ~superseded_mask
            read_versions |= self._build_removals(cases, keys, excluded_mask, read_versions)

        published = self.store.get_published_versions(
            [version.key for version in read_versions.values()]
        )
        unchanged_mask = extraction.match_mask & superseded_mask
        versions = []
        for row, version in read_versions.items():
            previous = published.get(version.key)
            if previous and self._is_outdated(version, previous):
                unchanged_mask[row] = extraction.match_mask[row]
                versions.append(KeyVersion(version.key, None, None, None))
            elif self._precedes_start(version, previous):
                unchanged_mask[row] = extraction.match_mask[row]
                if previous:
                    versions.append(KeyVersion(version.key, None, None, None))
            elif version.status == CaseStatus.REMOVED:
                if previous and not previous.is_removed:
                    versions.append(version)
                elif version.file_name and version.timestamp:
                    # The timestamp excludes older versions after this file has been archived.
                    versions.append(version._replace(status=None))
            elif previous and self._is_unchanged(version, previous):
                unchanged_mask[row] = True
                if self.notes_unchanged or version.file_name:
                    versions.append(version._replace(status=None))
            else:
                versions.append(version)
        return unchanged_mask, versions

    def _build_versions(
        self,
        cases: CaseBatch,
        extraction: ExtractionResult,
        keys: list[str | None],
        rows: list[int],
        duplicate_keys: Container[str | None] = (),
    ) -> dict[int, KeyVersion]:
        """Return the version of the case in each of `rows`."""
        hashes = compute_row_hashes(extraction.tables)
        for row, reject in extraction.rejects.items():
            # A reject's hash covers its cause, so that it is reported again if that changes.
            cause = ascii((reject.property, reject.value)).encode()
            hashes[row] = xxh3_128_digest(
                b"" if keys[row] in duplicate_keys else hashes[row] + cause
            )
        timestamps = get_watermark_values(cases, self.watermark_path, self.time_zone)
        file_names = self._get_file_names(cases)
        row_counts: Sequence[int | None] = [None] * cases.case_count
        value_counts = row_counts
        if self.counts_rows:
            row_counts, value_counts = _count_rows_and_values(extraction.tables, cases.case_count)
        versions = {}
        for row in rows:
            key = keys[row]
            if key is None:
                key = _make_surrogate_key(extraction.rejects[row], hashes[row])
            # A plain int is faster to pickle and to bind than an enum member.
            status = int(CaseStatus.REJECTED if row in extraction.rejects else CaseStatus.WRITTEN)
            versions[row] = KeyVersion(
                key,
                hashes[row],
                timestamps[row],
                status,
                file_names[row],
                row_counts[row],
                value_counts[row],
            )
        return versions

    def _build_removals(
        self,
        cases: CaseBatch,
        keys: list[str | None],
        excluded_mask: Mask,
        matching_versions: dict[int, KeyVersion],
    ) -> dict[int, KeyVersion]:
        """Return a removal for each excluded case whose key no matching case has."""
        if not excluded_mask.any():
            return {}
        matching_keys = {version.key for version in matching_versions.values()}
        timestamps = get_watermark_values(cases, self.watermark_path, self.time_zone)
        file_names = self._get_file_names(cases)
        return {
            row: KeyVersion(key, None, timestamps[row], int(CaseStatus.REMOVED), file_names[row])
            for row in np.flatnonzero(excluded_mask).tolist()
            if (key := keys[row]) is not None and key not in matching_keys
        }

    def _record_writes(
        self, cases: CaseBatch, extraction: ExtractionResult, keys: list[str | None]
    ) -> tuple[Mask, list[KeyVersion]]:
        """Return the mask of outdated cases, and the versions of the others that are written."""
        rows = np.flatnonzero(extraction.match_mask).tolist()
        written_rows = [row for row in rows if row not in extraction.rejects]
        read_versions = self._build_versions(cases, extraction, keys, written_rows)
        published = self.store.get_published_versions(
            [version.key for version in read_versions.values()]
        )
        outdated_mask = np.zeros(cases.case_count, bool)
        versions = []
        for row, version in read_versions.items():
            previous = published.get(version.key)
            if previous and self._is_outdated(version, previous):
                outdated_mask[row] = True
            elif self.is_target_verified:
                versions.append(version)
            elif self.counts_rows or not previous or not self._is_unchanged(version, previous):
                # People delete the output of a trial run, so the case does not count as delivered.
                # An empty hash matches no case but, unlike null, still excludes older versions.
                was_delivered = previous is not None and previous.row_hash is not None
                versions.append(version._replace(row_hash=b"" if was_delivered else None))
        return outdated_mask, versions

    def _get_file_names(self, cases: CaseBatch) -> Sequence[str | None]:
        if cases.file_positions is None:
            return [None] * cases.case_count
        return [parse_file_position(text)[0] for text in cases.file_positions.to_pylist()]

    def _is_outdated(self, version: KeyVersion, previous: PublishedVersion) -> bool:
        """Return whether a file has an older version than one that another file delivered."""
        if not self.has_case_versions or self.writes_outdated:
            return False
        if previous.row_hash is None and not previous.is_removed:  # It was purged or reset.
            return False
        if version.timestamp is None or previous.timestamp is None:
            return False
        return timestamp_sort_key(version.timestamp) < timestamp_sort_key(previous.timestamp)

    def _precedes_start(self, version: KeyVersion, previous: PublishedVersion | None) -> bool:
        """A `previous` version without a timestamp is known only from the target."""
        if not self.start_time or not version.timestamp or (previous and previous.timestamp):
            return False
        return timestamp_sort_key(version.timestamp) < timestamp_sort_key(self.start_time)

    def _is_unchanged(self, version: KeyVersion, previous: PublishedVersion) -> bool:
        if self.writes_unchanged or previous.row_hash != version.row_hash:
            return False
        if previous.status != version.status:
            return False
        if version.status == CaseStatus.REJECTED:
            # An edit of its file can shift the position by which a case without a key is retried.
            is_position = version.file_name and version.key.startswith(
                (MISSING_KEY_PREFIX, UNREADABLE_KEY_PREFIX)
            )
            return self.mode is ComparisonMode.CHANGES and not is_position
        if previous.mismatch:
            return False
        if previous.row_count is None or version.row_count is None:
            return True
        has_all_values = (previous.value_count or 0) >= (version.value_count or 0)
        return previous.row_count == version.row_count and has_all_values

    def _find_superseded_cases(self, cases: CaseBatch, keys: list[str | None]) -> Mask:
        """Return the mask of cases that have a newer version in the source files."""
        superseded_mask = np.zeros(cases.case_count, bool)
        if self.file_order is None or cases.file_positions is None:
            return superseded_mask
        locations_by_key: defaultdict[str | None, list[KeyLocation]] = defaultdict(list)
        for location in self.store.get_key_locations([key for key in keys if key is not None]):
            locations_by_key[location.key].append(location)
        for row, key in enumerate(keys):
            locations = locations_by_key.get(key, ())
            if len(locations) > 1:
                newest = _find_newest_location(locations, self.file_order)
                file_position = parse_file_position(cases.file_positions[row].as_py())
                superseded_mask[row] = file_position != (newest.file_name, newest.position)
        return superseded_mask


def _find_newest_location(
    locations: Sequence[KeyLocation], file_order: dict[str, int]
) -> KeyLocation:
    """Order by timestamp if every location has one, then by file, then by position."""
    has_timestamps = all(location.timestamp for location in locations)

    def get_sort_key(location: KeyLocation) -> tuple[str, int, int]:
        timestamp = timestamp_sort_key(location.timestamp or "") if has_timestamps else ""
        return timestamp, file_order[location.file_name], location.position

    return max(locations, key=get_sort_key)


def _reject_duplicate_keys(
    extraction: ExtractionResult, keys: list[str | None], rows: list[int]
) -> set[str]:
    """Reject each of `rows` whose key occurs more than once in them, and return those keys."""
    key_counts = Counter(keys[row] for row in rows)
    duplicate_keys = {key for key, count in key_counts.items() if key is not None and count > 1}
    for row in rows:
        key = keys[row]
        if key is not None and key in duplicate_keys:
            extraction.rejects[row] = Reject(key, ".", "", DUPLICATE_KEY_REASON)
    return duplicate_keys


def _make_surrogate_key(reject: Reject, row_hash: bytes) -> str:
    """Identify a case without a key by its content, so that it too is reported only once."""
    prefix = UNREADABLE_KEY_PREFIX if reject.property == "." else MISSING_KEY_PREFIX
    return prefix + row_hash.hex()


def _count_rows_and_values(
    tables: Sequence[TableBatch], case_count: int
) -> tuple[list[int], list[int]]:
    """Count each case's rows, and its values that are neither null nor empty, in all tables."""
    row_counts = np.zeros(case_count, np.int64)
    value_counts = np.zeros(case_count, np.int64)
    for table in tables:
        values_per_row = np.zeros(len(table), np.int64)
        for _, values in table.get_columns_by_role("value"):
            if values.null_count < len(values):  # Oracle stores empty text as null.
                values_per_row += to_mask(pc.greater(pc.binary_length(values), 0))
        np.add.at(row_counts, table.case_indices, 1)
        np.add.at(value_counts, table.case_indices, values_per_row)
    return row_counts.tolist(), value_counts.tolist()
