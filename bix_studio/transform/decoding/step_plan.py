"""Converts a projection to the tables that drive the flattening kernel."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from bix_studio.rules.property_path import GROUP, LIST, PropertyPath
from bix_studio.transform.arrow_strings import to_string_array
from bix_studio.transform.batch import ROW_OVERHEAD_CELLS
from bix_studio.transform.decoding.clipboard_xml import TEXT_MEMBER
from bix_studio.transform.decoding.member_names import UNLIMITED_NAME_COUNT, create_name_table
from bix_studio.transform.decoding.projection import Projection
from bix_studio.transform.kernels.arrow_buffers import get_string_buffers
from bix_studio.transform.kernels.flattening_state import (
    NO_STEP,
    READ_GROUP,
    READ_JSON,
    READ_LIST,
    READ_PAGE,
    READ_SCALAR,
    SelectedNames,
    Steps,
)
from bix_studio.transform.kernels.name_table import NO_NAME, NameTable

MAX_UNSELECTED_NAMES = 8192  # For each page. Further names are read but not reported.
CASE_TABLE = -1

_POSITION = re.compile(r"[1-9][0-9]{0,8}")


@dataclass
class Step:
    """One row of `Steps`, which explains the last three fields."""

    action: int
    path: PropertyPath
    table: int  # The list or group step whose rows this step reads, or CASE_TABLE.
    next_step: int = NO_STEP
    text_name: int = NO_NAME
    position_name: int = NO_NAME


@dataclass
class SelectedName:
    """A member name of the page that the step `scope` reads."""

    text: str
    scope: int
    steps: list[int] = field(default_factory=list)  # The steps that read the member's value.
    paths: list[PropertyPath] = field(default_factory=list)  # One for each mode.

    @property
    def position(self) -> int:
        """The position in an array that the name also stands for, or 0."""
        return int(self.text) if _POSITION.fullmatch(self.text) else 0


class StepPlan:
    """The steps of one projection, parents first. Threads can share it."""

    def __init__(self, projection: Projection) -> None:
        self.steps: list[Step] = []
        self.names: list[SelectedName] = []
        self.value_steps: dict[PropertyPath, int] = {}
        self.collection_steps: dict[PropertyPath, int] = {}
        self._link_steps(self._add_row_steps(projection, CASE_TABLE))

        self.tables = np.array([step.table for step in self.steps])
        # A row has a cell for each step of its table. CASE_TABLE is the last index.
        weights = np.bincount(self.tables % (len(self.steps) + 1), minlength=len(self.steps) + 1)
        weights[:CASE_TABLE] += ROW_OVERHEAD_CELLS
        self.step_arrays = Steps(
            actions=np.array([step.action for step in self.steps], np.int32),
            next_steps=np.array([step.next_step for step in self.steps], np.int32),
            text_names=np.array([step.text_name for step in self.steps], np.int32),
            position_names=np.array([step.position_name for step in self.steps], np.int32),
            row_weights=weights.astype(np.int32),
        )
        self.name_arrays = SelectedNames(
            steps=np.array([name.steps[0] for name in self.names], np.int32),
            positions=np.array([name.position for name in self.names], np.int32),
        )
        self._name_texts = get_string_buffers(to_string_array([name.text for name in self.names]))
        self._name_scopes = np.array([name.scope for name in self.names], np.int32)

    @cached_property
    def accepts_arrays(self) -> bool:
        """Whether a case can be an array, because some of its positions are selected."""
        page = next(step for step in self.steps if step.action == READ_PAGE)
        return page.position_name != NO_NAME

    def create_name_table(self) -> NameTable:
        """Return a new table that has the selected names."""
        is_page = self.step_arrays.actions == READ_PAGE
        free_counts = np.where(is_page, MAX_UNSELECTED_NAMES, UNLIMITED_NAME_COUNT)
        return create_name_table(self._name_texts, self._name_scopes, free_counts)

    def _add_step(self, action: int, path: PropertyPath, table: int) -> int:
        self.steps.append(Step(action, path, table))
        return len(self.steps) - 1

    def _link_steps(self, steps: list[int]) -> None:
        for step, next_step in pairwise(steps):
            self.steps[step].next_step = next_step

    def _add_row_steps(self, node: Projection, table: int) -> list[int]:
        """Add the steps that read the value at `node.path` in a row of `table`; return them."""
        steps = []
        if node.is_selected:
            action = READ_JSON if node.is_json else READ_SCALAR
            self.value_steps[node.path] = self._add_step(action, node.path, table)
            steps.append(self.value_steps[node.path])
        if node.is_page:
            steps.append(self._add_page_step(node, table))
        return steps

    def _add_collection_step(self, node: Projection, table: int) -> int:
        step = self._add_step(READ_LIST if node.mode == LIST else READ_GROUP, node.path, table)
        self.collection_steps[node.path] = step
        if node.mode == GROUP:
            self._add_step(READ_SCALAR, node.path, step)
        self._link_steps(self._add_row_steps(node, step))
        return step

    def _add_page_step(self, node: Projection, table: int) -> int:
        step = self._add_step(READ_PAGE, node.path, table)
        members_by_name = defaultdict(list)
        for member in node.members:
            members_by_name[member.path[-1].name].append(member)
        names = [SelectedName(text, step) for text in members_by_name]
        for name in names:
            for member in members_by_name[name.text]:
                name.paths.append(member.path)
                if member.mode:
                    name.steps.append(self._add_collection_step(member, table))
                else:
                    name.steps += self._add_row_steps(member, table)
            self._link_steps(name.steps)
        page = self.steps[step]
        for name in sorted(names, key=lambda name: name.position):
            if name.text == TEXT_MEMBER:
                page.text_name = len(self.names)
            elif name.position and page.position_name == NO_NAME:
                page.position_name = len(self.names)
            self.names.append(name)
        return step
