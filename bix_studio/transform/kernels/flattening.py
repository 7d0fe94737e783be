"""The flattening kernel, which follows the selected paths through each document.

Each document is validated, tokenized and read while it is in the processor's fastest cache. It is
read breadth first, so the rows of each table are in the order of their parents. The result is a
list of cells, which `scatter_cells` sorts into columns.
"""

from bix_studio.transform.kernels.byte_ranges import copy_bytes, is_blank, is_valid_utf8
from bix_studio.transform.kernels.declarations import (
    Bytes,
    Int32s,
    Int64s,
    inline,
    kernel,
    subroutine,
)
from bix_studio.transform.kernels.flattening_state import (
    NO_STEP,
    NOT_A_GROUP,
    NOT_A_PAGE,
    NOT_A_SCALAR,
    QUEUE_END,
    READ_JSON,
    READ_LIST,
    READ_PAGE,
    READ_SCALAR,
    TAPE_TEXT_END,
    TAPE_TOKEN_END,
    TEXT_END,
    TOO_MANY_ROWS,
    Cells,
    DocumentResults,
    FlatteningState,
    append_cell,
    append_issue,
    append_task,
)
from bix_studio.transform.kernels.intrinsics import prefetch_byte
from bix_studio.transform.kernels.json_members import get_child_count
from bix_studio.transform.kernels.json_tokenizer import is_tape_full, tokenize_document
from bix_studio.transform.kernels.json_tokens import (
    ABSENT,
    ARRAY,
    LITERAL,
    NULL,
    OBJECT,
    get_end,
    get_kind,
    get_size,
    get_start,
    skip_value,
)
from bix_studio.transform.kernels.json_values import copy_value, measure_value
from bix_studio.transform.kernels.name_table import NO_NAME, intern_name

_PREFETCH_DISTANCE = 128  # The processor does not foresee writes to this many columns.


@inline
def _append_to_tape(state: FlatteningState, start: int, end: int) -> int:
    """Tokenize the text from `start` to `end`, and return its root token."""
    cursors = state.totals.cursors
    data, tokens = state.tape
    root, token_count = tokenize_document(
        data[:end], start, state.marks, tokens, cursors[TAPE_TOKEN_END]
    )
    if is_tape_full(root):
        cursors[TAPE_TOKEN_END] = len(tokens) + 1
        raise IndexError
    cursors[TAPE_TOKEN_END] = token_count
    return root


@inline
def _read_value(state: FlatteningState, step: int, row: int, token: int) -> int:
    cursors = state.totals.cursors
    start = cursors[TEXT_END]
    cursors[TEXT_END] = start + measure_value(state.tape, token)
    end = copy_value(state.tape, token, state.text, start)
    cursors[TEXT_END] = end
    if get_kind(token) >= OBJECT and state.steps.actions[step] == READ_SCALAR:
        append_issue(state, step, row, NOT_A_SCALAR)
    return append_cell(state, step, row, end - start)


@inline
def _append_member(state: FlatteningState, name: int, row: int, token: int) -> int:
    """Count a member of the page in `row`, and queue it if it is selected. The last one wins."""
    totals = state.totals
    totals.name_counts[name] += 1
    if name < len(state.selected_names.steps):
        if totals.last_rows[name] == row + 1:
            state.queue.tokens[totals.last_tasks[name]] = token
        else:
            totals.last_rows[name] = row + 1
            step = state.selected_names.steps[name]
            totals.last_tasks[name] = append_task(state, step, row, token)
    return name


@inline
def _read_object_members(state: FlatteningState, step: int, row: int, page: int) -> int:
    tokens = state.tape.tokens
    index = get_start(page)
    name = NO_NAME
    while index < get_end(page):
        name = intern_name(state.names, step, state.tape.data, tokens[index], name)
        value = tokens[index + 1]
        index = skip_value(value, index + 1)
        if name != NO_NAME:
            _append_member(state, name, row, value)
    return index


@subroutine
def _read_array_members(state: FlatteningState, first_name: int, row: int, page: int) -> int:
    """Read the elements of the array `page` as members whose names are their positions."""
    positions = state.selected_names.positions
    name = first_name
    position = 1
    index = get_start(page)
    while index < get_end(page) and name < len(positions) and positions[name]:
        if state.names.scopes[name] != state.names.scopes[first_name]:
            break
        value = state.tape.tokens[index]
        if position == positions[name]:
            name = _append_member(state, name, row, value) + 1
        index = skip_value(value, index)
        position += 1
    return index


@inline
def _read_page(state: FlatteningState, step: int, row: int, token: int) -> int:
    text_name = state.steps.text_names[step]
    position_name = state.steps.position_names[step]
    if get_kind(token) == OBJECT:
        return _read_object_members(state, step, row, token)
    if get_kind(token) == ARRAY and position_name != NO_NAME:
        return _read_array_members(state, position_name, row, token)
    if get_kind(token) < OBJECT and text_name != NO_NAME:
        return _append_member(state, text_name, row, token)
    return append_issue(state, step, row, NOT_A_PAGE) if get_size(token) else 0


@inline
def _append_list_rows(state: FlatteningState, step: int, token: int) -> int:
    """Queue the elements of an array, or any other value as a list of one; return their number."""
    first_row = state.totals.column_sizes[step]
    if get_kind(token) != ARRAY:
        append_task(state, step + 1, first_row, token)
        return 1
    row_count = 0
    index = get_start(token)
    while index < get_end(token):
        value = state.tape.tokens[index]
        append_task(state, step + 1, first_row + row_count, value)
        index = skip_value(value, index)
        row_count += 1
    return row_count


@inline
def _append_group_rows(state: FlatteningState, step: int, row: int, group: int) -> int:
    """Queue the members of an object, and return their number.

    As in a Python dict, a repeated subscript has its first position and its last value.
    """
    totals = state.totals
    tokens = state.tape.tokens
    first_row = totals.column_sizes[step]
    row_count = 0
    index = get_start(group)
    name = NO_NAME
    while index < get_end(group):
        name = intern_name(state.names, step, state.tape.data, tokens[index], name)
        value = tokens[index + 1]
        if totals.last_rows[name] == row + 1:
            state.queue.tokens[totals.last_tasks[name]] = value
        else:
            append_task(state, step + 1, first_row + row_count, tokens[index])
            totals.last_rows[name] = row + 1
            totals.last_tasks[name] = append_task(state, step + 2, first_row + row_count, value)
            row_count += 1
        index = skip_value(value, index + 1)
    return row_count


@inline
def _read_collection(state: FlatteningState, step: int, row: int, token: int) -> int:
    is_list = state.steps.actions[step] == READ_LIST
    if not get_size(token):  # Empty text, [] or {}.
        return 0
    if not is_list and get_kind(token) != OBJECT:
        return append_issue(state, step, row, NOT_A_GROUP)
    if (
        get_size(token) > state.max_row_count
        and get_kind(token) == (ARRAY if is_list else OBJECT)
        and get_child_count(state.tape.tokens, token) > state.max_row_count
    ):
        return append_issue(state, step, row, TOO_MANY_ROWS)
    if is_list:
        row_count = _append_list_rows(state, step, token)
    else:
        row_count = _append_group_rows(state, step, row, token)
    state.totals.weight[0] += row_count * state.steps.row_weights[step]
    return append_cell(state, step, row, row_count)


@subroutine
def _parse_string(state: FlatteningState, step: int, token: int) -> int:
    """Return the container that `step` expects if the string has its JSON, or ABSENT if blank.

    Otherwise return `token`. The unescaped text goes into the spare capacity of the tape's text.
    """
    cursors = state.totals.cursors
    data = state.tape.data
    start = cursors[TAPE_TEXT_END]
    cursors[TAPE_TEXT_END] = start + get_size(token)
    if cursors[TAPE_TEXT_END] > len(data):  # Without spare capacity, `data` may be read-only.
        raise IndexError
    end = copy_value(state.tape, token, data, start)
    if is_blank(data, start, end):
        return ABSENT
    root = _append_to_tape(state, start, end)
    is_list = state.steps.actions[step] == READ_LIST
    accepts_array = is_list or state.steps.position_names[step] != NO_NAME
    if (get_kind(root) == OBJECT and not is_list) or (get_kind(root) == ARRAY and accepts_array):
        return root
    return token


@inline
def _run_step(state: FlatteningState, step: int, row: int, token: int) -> int:
    action = state.steps.actions[step]
    if action <= READ_JSON:
        return _read_value(state, step, row, token)
    is_string = LITERAL < get_kind(token) < OBJECT
    if is_string and get_size(token) and state.steps.text_names[step] == NO_NAME:
        token = _parse_string(state, step, token)
    if action == READ_PAGE:
        return _read_page(state, step, row, token)
    return _read_collection(state, step, row, token)


@inline
def _read_case(state: FlatteningState, row: int, case: int) -> int:
    cursors = state.totals.cursors
    cursors[QUEUE_END] = 0
    task = append_task(state, 0, row, case)
    while task < cursors[QUEUE_END]:
        token = state.queue.tokens[task]
        step = state.queue.steps[task] if get_kind(token) > NULL else NO_STEP
        while step != NO_STEP:
            _run_step(state, step, state.queue.rows[task], token)
            step = state.steps.next_steps[step]
        task += 1
    return task


@kernel
def flatten_documents(
    state: FlatteningState,
    offsets: Int32s,
    first_row: int,
    accepts_arrays: int,
    results: DocumentResults,
) -> int:
    """Read the documents between `offsets`, and return how many were read.

    A document that is not an object or, with `accepts_arrays`, an array gives a row of nulls.
    """
    cursors = state.totals.cursors
    spare_text_start = cursors[TAPE_TEXT_END]
    for index in range(len(offsets) - 1):
        cursors[TAPE_TEXT_END] = spare_text_start
        cursors[TAPE_TOKEN_END] = 0
        start = offsets[index]
        end = offsets[index + 1]
        results.is_invalid_utf8[index] = not is_valid_utf8(state.tape.data[start:end])
        root = _append_to_tape(state, start, end)
        results.roots[index] = root
        if get_kind(root) == OBJECT or (get_kind(root) == ARRAY and accepts_arrays):
            _read_case(state, first_row + index, root)
        state.totals.weight[0] += state.steps.row_weights[len(state.steps.actions)]
        if state.totals.weight[0] >= state.max_weight:
            return index + 1
    return len(offsets) - 1


@kernel
def scatter_cells(
    cells: Cells,
    text: Bytes,
    actions: Int32s,
    first_slots: Int64s,
    text_cursors: Int64s,
    sizes: Int32s,
    validity: Bytes,
    output: Bytes,
) -> int:
    """Write each cell's size and validity bit to slot `first_slots[step] + row`.

    A value's text goes to `output[text_cursors[step]]`, and that cursor advances.
    """
    position = 0
    for index in range(len(cells.steps)):
        step = cells.steps[index]
        size = cells.sizes[index]
        slot = first_slots[step] + cells.rows[index]
        sizes[slot] = size
        validity[slot >> 3] |= 1 << (slot & 7)
        if actions[step] <= READ_JSON:
            text_cursors[step] = copy_bytes(text, position, size, output, text_cursors[step])
            position += size
            prefetch_byte(output, text_cursors[step] + _PREFETCH_DISTANCE)
    return position
