"""Runs the flattening kernel on each slice of a batch, and sorts its cells into columns."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bix_studio.transform.batch import MAX_LIST_ROWS, Indices, StringArray
from bix_studio.transform.decoding.member_names import enlarge_name_table
from bix_studio.transform.decoding.step_plan import StepPlan
from bix_studio.transform.kernels.arrow_buffers import allocate_string_buffers, truncate_arrays
from bix_studio.transform.kernels.declarations import (
    BLOCK_SIZE,
    Bytes,
    Int32s,
    Int64s,
    StringBuffers,
)
from bix_studio.transform.kernels.flattening import flatten_documents, scatter_cells
from bix_studio.transform.kernels.flattening_state import (
    CELL_END,
    CURSOR_COUNT,
    ISSUE_END,
    QUEUE_END,
    READ_JSON,
    READ_PAGE,
    TAPE_TEXT_END,
    TAPE_TOKEN_END,
    TEXT_END,
    Cells,
    DocumentResults,
    FlatteningState,
    Tasks,
    Totals,
)
from bix_studio.transform.kernels.json_tokenizer import allocate_marks
from bix_studio.transform.kernels.json_tokens import TapeBuffers

_GROWTH_FACTOR = 3
_MIN_CAPACITY = 8192
_CAPACITY_MARGIN = 1.25
_TYPICAL_TOKEN_BYTES = 8
_SLICE_CURSORS = [CELL_END, TEXT_END, ISSUE_END]  # The others restart for each document.


class FlatColumns(NamedTuple):
    """The columns of all steps, one after another."""

    texts: StringArray  # Of the value steps.
    sizes: Int32s  # Only those of the list and group steps are defined.
    first_slots: list[int]  # By step.
    row_counts: list[int]  # By step.

    def get_texts(self, step: int) -> StringArray:
        """Return the values of a value step."""
        return self.texts.slice(self.first_slots[step], self.row_counts[step])

    def get_lengths(self, step: int) -> Indices:
        """Return the number of rows that a list or group step has for each parent row."""
        start = self.first_slots[step]
        return self.sizes[start : start + self.row_counts[step]].astype(np.int64)


class BufferEstimate:
    """Predicts a slice's buffer sizes from the last slice. One that was too small is repeated."""

    def __init__(self) -> None:
        self._sizes_per_byte = np.array([1 / 48, 1 / 4, 0])  # For each of _SLICE_CURSORS.

    def predict_sizes(self, byte_count: int) -> Int64s:
        """Return the capacities for `byte_count` bytes of documents."""
        sizes = self._sizes_per_byte * (_CAPACITY_MARGIN * byte_count)
        return np.array(sizes + _MIN_CAPACITY, np.int64)

    def record_sizes(self, sizes: Int64s, byte_count: int) -> None:
        """Remember what `byte_count` bytes of documents needed."""
        self._sizes_per_byte = sizes / max(byte_count, 1)


class _Slice(NamedTuple):
    cells: Cells
    text: Bytes
    issues: Cells


class Flattener:
    """Collects the cells of consecutive cases, whose rows are numbered from 0."""

    def __init__(self, plan: StepPlan, estimate: BufferEstimate) -> None:
        self.case_count = 0
        self.names = plan.create_name_table()
        self.name_counts = np.zeros(len(self.names.scopes), np.int64)
        self.weight = 0  # The memory of all rows, in cells.
        self._plan = plan
        self._estimate = estimate
        self._column_sizes = np.zeros(len(plan.steps), np.int64)
        self._slices: list[_Slice] = []
        self._capacities = np.full(CURSOR_COUNT, _MIN_CAPACITY)  # By cursor.
        self._capacities[TAPE_TEXT_END] = 0  # Only embedded JSON needs a copy of the documents.

    def add_documents(self, documents: StringBuffers, max_weight: int) -> DocumentResults:
        """Flatten the first JSON `documents`, until they weigh `max_weight` cells."""
        data, offsets = documents
        results = DocumentResults(
            np.empty(len(offsets) - 1, np.int64), np.empty(len(offsets) - 1, np.bool_)
        )
        self._capacities[_SLICE_CURSORS] = self._estimate.predict_sizes(offsets[-1] - offsets[0])
        typical_token_count = np.diff(offsets).max(initial=0) // _TYPICAL_TOKEN_BYTES
        for cursor in (TAPE_TOKEN_END, QUEUE_END):
            self._capacities[cursor] = max(self._capacities[cursor], typical_token_count)
        while True:
            state = self._create_state(documents, max_weight)
            try:
                case_count = flatten_documents(
                    state, offsets, self.case_count, self._plan.accepts_arrays, results
                )
                break
            except IndexError:
                if not self._enlarge_full_buffers(state, len(data)):
                    raise
        totals = state.totals
        self._estimate.record_sizes(
            totals.cursors[_SLICE_CURSORS], offsets[case_count] - offsets[0]
        )
        self.case_count += case_count
        self.name_counts = totals.name_counts
        self.weight += int(totals.weight[0])
        self._column_sizes = totals.column_sizes
        truncate_arrays(totals.cursors[CELL_END], *state.cells)
        truncate_arrays(totals.cursors[TEXT_END] + BLOCK_SIZE, state.text)
        truncate_arrays(totals.cursors[ISSUE_END], *state.issues)
        self._slices.append(_Slice(state.cells, state.text, state.issues))
        return DocumentResults(results.roots[:case_count], results.is_invalid_utf8[:case_count])

    def list_issues(self) -> list[tuple[int, int, int]]:
        """Return the step, the row and the code of each issue."""
        return [
            issue
            for part in self._slices
            for issue in zip(*(array.tolist() for array in part.issues), strict=True)
        ]

    def build_columns(self) -> FlatColumns:
        """Sort the cells into columns, and release them."""
        actions = self._plan.step_arrays.actions
        row_counts = np.append(self._column_sizes, self.case_count)[self._plan.tables]
        # The values come first. A slot after each column takes the bytes that a copy overwrites.
        is_text = actions <= READ_JSON
        text_slot_counts = np.where(is_text, row_counts + 1, 0)
        list_slot_counts = np.where(actions > READ_PAGE, row_counts, 0)
        text_slot_count = int(text_slot_counts.sum())
        first_slots = np.where(
            is_text,
            _get_starts(text_slot_counts),
            _get_starts(list_slot_counts) + text_slot_count,
        )
        byte_counts = np.where(is_text, self._column_sizes + BLOCK_SIZE, 0)
        text_cursors = _get_starts(byte_counts)
        data = allocate_string_buffers(0, int(byte_counts.sum())).data
        offsets = np.zeros(1 + text_slot_count + list_slot_counts.sum(), np.int32)
        sizes = offsets[1:]
        sizes[(first_slots + row_counts)[is_text]] = BLOCK_SIZE
        validity = np.zeros(len(sizes) // 8 + 1, np.uint8)
        while self._slices:
            cells, text, _ = self._slices.pop(0)
            scatter_cells(cells, text, actions, first_slots, text_cursors, sizes, validity, data)
        np.cumsum(sizes[:text_slot_count], out=sizes[:text_slot_count])
        buffers = list(map(pa.py_buffer, (validity, offsets, data)))
        texts = pa.Array.from_buffers(pa.string(), text_slot_count, buffers)
        return FlatColumns(texts, sizes, first_slots.tolist(), row_counts.tolist())

    def _create_state(self, documents: StringBuffers, max_weight: int) -> FlatteningState:
        """Return new buffers and copies of the totals, so that a failed attempt has no effect."""
        data = documents.data
        capacities = self._capacities.tolist()
        cursors = np.zeros(CURSOR_COUNT, np.int64)
        cursors[TAPE_TEXT_END] = len(data)
        if capacities[TAPE_TEXT_END]:
            data = np.append(data, np.empty(capacities[TAPE_TEXT_END], np.uint8))
        name_capacity = len(self.names.scopes)
        name_counts = np.zeros(name_capacity, np.int64)
        name_counts[: len(self.name_counts)] = self.name_counts
        totals = Totals(
            cursors=cursors,
            weight=np.zeros(1, np.int64),
            column_sizes=self._column_sizes.copy(),
            name_counts=name_counts,
            last_rows=np.zeros(name_capacity, np.int32),
            last_tasks=np.empty(name_capacity, np.int32),
        )
        task_count = capacities[QUEUE_END]
        return FlatteningState(
            tape=TapeBuffers(data, np.empty(capacities[TAPE_TOKEN_END], np.int64)),
            marks=allocate_marks(documents),
            steps=self._plan.step_arrays,
            selected_names=self._plan.name_arrays,
            names=self.names,
            totals=totals,
            queue=Tasks(
                steps=np.empty(task_count, np.int32),
                rows=np.empty(task_count, np.int32),
                tokens=np.empty(task_count, np.int64),
            ),
            cells=_allocate_cells(capacities[CELL_END]),
            text=np.empty(capacities[TEXT_END], np.uint8),
            issues=_allocate_cells(capacities[ISSUE_END]),
            max_row_count=MAX_LIST_ROWS,
            max_weight=max_weight,
        )

    def _enlarge_full_buffers(self, state: FlatteningState, data_size: int) -> bool:
        """Raise the capacities that `state` exceeded, and return whether there were any."""
        if self.names.is_full[0]:
            self.names = enlarge_name_table(self.names)
            return True
        sizes = state.totals.cursors.copy()
        sizes[TAPE_TEXT_END] -= data_size
        is_full = sizes > self._capacities
        self._capacities[is_full] = _GROWTH_FACTOR * np.maximum(sizes[is_full], _MIN_CAPACITY)
        return bool(is_full.any())


def _allocate_cells(capacity: int) -> Cells:
    return Cells(*(np.empty(capacity, np.int32) for _ in Cells._fields))


def _get_starts(sizes: Int64s) -> Int64s:
    return np.cumsum(sizes) - sizes
