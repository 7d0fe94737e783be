"""The tables that drive the flattening kernel, and the buffers that it appends to.

Each append advances its cursor first. So when a buffer is too short and the kernel ends with an
IndexError, the cursors tell the caller which buffer to enlarge.
"""

from typing import NamedTuple

from bix_studio.transform.kernels.declarations import Bytes, Flags, Int32s, Int64s, inline
from bix_studio.transform.kernels.json_tokens import TapeBuffers
from bix_studio.transform.kernels.name_table import NameTable

# The actions of steps. A value step, a list step and a group step each fill one column.
READ_SCALAR, READ_JSON, READ_PAGE, READ_LIST, READ_GROUP = range(5)
NO_STEP = -1
# The codes of issues.
NOT_A_SCALAR, NOT_A_PAGE, NOT_A_GROUP, TOO_MANY_ROWS = range(4)
# The indices in `Totals.cursors`. TAPE_TEXT_END is in the spare capacity after the documents.
QUEUE_END, CELL_END, TEXT_END, ISSUE_END, TAPE_TEXT_END, TAPE_TOKEN_END = range(6)
CURSOR_COUNT = 6


class Steps(NamedTuple):
    """What to do with the token at each path. A step's index is also its column and name scope.

    Step 0 reads a case. The step after a list's reads its rows. The step after a group's is the
    column of its subscripts, and the one after that reads its rows.
    """

    actions: Int32s
    next_steps: Int32s  # Another step for the same token, or NO_STEP.
    text_names: Int32s  # Of a page, the name `#text` if it is selected, or else NO_NAME.
    position_names: Int32s  # Of a page, its first name that is a position, or NO_NAME.
    row_weights: Int32s  # Of a list or group, the memory of a row in cells. A case's is last.


class SelectedNames(NamedTuple):
    """The first names of the name table. A page's positions are consecutive and increasing."""

    steps: Int32s  # The first step for the member's value.
    positions: Int32s  # For a name such as `2`, that position in an array; otherwise 0.


class Totals(NamedTuple):
    """The counters that the kernel updates."""

    cursors: Int64s
    weight: Int64s  # One element: the memory of all rows, in cells.
    column_sizes: Int64s  # By step, the sum of its cells' sizes.
    name_counts: Int64s  # By name, its occurrences.
    last_rows: Int32s  # By name, 1 plus the row of the last object that had it.
    last_tasks: Int32s  # By name, the index in the queue of its value in that object.


class Tasks(NamedTuple):
    """A queue of tokens, each with the step that reads it and its row in that step's table."""

    steps: Int32s
    rows: Int32s
    tokens: Int64s


class Cells(NamedTuple):
    """Values that are not null, in the order in which they were read."""

    steps: Int32s
    rows: Int32s
    sizes: Int32s  # The bytes of a value, the rows of a list or group, or the code of an issue.


class DocumentResults(NamedTuple):
    """What the tokenizer found in each document."""

    roots: Int64s  # The document's value or an ERROR token. Only the kind of a value stays valid.
    is_invalid_utf8: Flags


class FlatteningState(NamedTuple):
    """Everything that the flattening kernel reads and writes."""

    tape: TapeBuffers  # The text of all documents, and the tokens of the current one.
    marks: Int64s  # The tokenizer's scratch space.
    steps: Steps
    selected_names: SelectedNames
    names: NameTable
    totals: Totals
    queue: Tasks
    cells: Cells
    text: Bytes  # Of the cells, end to end.
    issues: Cells
    max_row_count: int  # Of one list or group.
    max_weight: int  # No further document is read once `Totals.weight` reaches it.


@inline
def append_task(state: FlatteningState, step: int, row: int, token: int) -> int:
    """Add a task to the queue, and return its index."""
    index = int(state.totals.cursors[QUEUE_END])
    state.totals.cursors[QUEUE_END] = index + 1
    state.queue.steps[index] = step
    state.queue.rows[index] = row
    state.queue.tokens[index] = token
    return index


@inline
def _append_record(
    cursors: Int64s, cursor: int, cells: Cells, step: int, row: int, size: int
) -> int:
    index = int(cursors[cursor])
    cursors[cursor] = index + 1
    cells.steps[index] = step
    cells.rows[index] = row
    cells.sizes[index] = size
    return index


@inline
def append_cell(state: FlatteningState, step: int, row: int, size: int) -> int:
    """Add a cell to the column of `step`, and return its index."""
    state.totals.column_sizes[step] += size
    return _append_record(state.totals.cursors, CELL_END, state.cells, step, row, size)


@inline
def append_issue(state: FlatteningState, step: int, row: int, code: int) -> int:
    """Report that the token in `row` has the wrong shape for `step`; return the issue's index."""
    return _append_record(state.totals.cursors, ISSUE_END, state.issues, step, row, code)
