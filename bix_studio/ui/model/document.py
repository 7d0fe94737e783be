"""An open rule, with its undo stack, validation issues, file and discovery result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from PySide6.QtCore import QFileSystemWatcher, QObject, QTimer, Signal
from PySide6.QtGui import QUndoStack

from bix_studio.databases.connections import CONNECTION_TYPES, SavedConnection
from bix_studio.errors import BixError, ValidationIssue
from bix_studio.plan.comparison_types import FilterContext
from bix_studio.plan.dependent_settings import keep_condition_types, keep_key_column_names
from bix_studio.plan.tables import Plan, pin_generated_names
from bix_studio.plan.url_validation import contains_password
from bix_studio.rules.edits import get_field, set_field
from bix_studio.rules.loader import load_rule
from bix_studio.rules.model import FileSpecification, Rule, SourceSettings
from bix_studio.rules.property_path import PropertyPath
from bix_studio.sources.sql.kind import SQLITE_URL_PREFIX
from bix_studio.ui.model.autosave import (
    delete_recovery_copy,
    save_recovery_copy,
    save_rule_in_order,
)
from bix_studio.ui.model.edit_command import EditCommand
from bix_studio.ui.model.lookup_catalog import LookupCatalog
from bix_studio.ui.model.revision import RuleRevision
from bix_studio.ui.tasks import BackgroundTask, TaskHandle
lazy from bix_studio.engine.design.rule_generation import discover_rule_properties
lazy from bix_studio.sources.discovery.discover import DiscoveryResult
lazy from bix_studio.sources.discovery.inference import DiscoveredProperty

AUTO_SCAN_MAX_BYTES = 8 * 2**20  # A larger source is sampled unless the user requests a full scan.
AUTO_CLASS_SCAN_MAX_CASES = 50_000  # Listing the classes of a table reads all of it, twice.
FIRST_VALIDATION_DELAY_MS = 20
VALIDATION_DELAY_MS = 200
AUTOSAVE_DELAY_MS = 800
_URL_FIELDS = ("source.url", "file_specification.url", "file_specification.directory")


type _ScannedLeaves = tuple[dict[tuple[str, ...], bool], list[DiscoveredProperty]]


class RuleDocument(QObject):
    """The state that all tabs and panels of one editor share."""

    changed = Signal(object)  # The control that made the edit and need not update, or None.
    validated = Signal()  # Debounced `changed`: the time to display `issues`.
    saved = Signal()
    profile_changed = Signal()
    edit_rejected = Signal(object)  # A BixError with the reason.
    changed_on_disk = Signal()
    connections_changed = Signal()  # A saved connection was added, edited or removed.
    discovery_changed = Signal()  # A scan has started, succeeded or failed.

    def __init__(self, parent: QObject, revision: RuleRevision) -> None:
        super().__init__(parent)
        self.revision = revision
        self._saved_rule = revision.rule
        self.undo_stack = QUndoStack(self)
        self.connections: Sequence[SavedConnection] = ()
        self.discovery: DiscoveryResult | None = None
        self.discovery_error: BixError | None = None
        self.discovery_count = 0  # Incremented whenever `discovery` is replaced.
        self.discovery_task = BackgroundTask(
            self,
            self._on_source_scanned,
            lambda error: self._set_discovery(None, error=error),
        )
        self.lookup_catalog = LookupCatalog(self)
        self._discovery_inputs: object = None
        self._scanned_leaves: _ScannedLeaves | None = None
        self._validation_task = BackgroundTask(self, self._on_validated, self.edit_rejected.emit)
        self._save_task = BackgroundTask(self, self._on_saved, self.edit_rejected.emit)
        self._file_check_task = BackgroundTask(
            self, self._on_file_loaded, lambda error: self.changed_on_disk.emit()
        )
        self._validation_timer = QTimer(self, singleShot=True)
        self._validation_timer.timeout.connect(self._on_validation_timeout)
        self._autosave_timer = QTimer(self, singleShot=True, interval=AUTOSAVE_DELAY_MS)
        self._autosave_timer.timeout.connect(self._update_recovery_copy)
        self._file_watcher = QFileSystemWatcher(self)
        self._file_watcher.fileChanged.connect(self._on_file_changed)
        self._watch_file()

    @property
    def rule(self) -> Rule:
        """The rule, including unsaved edits."""
        return self.revision.rule

    @property
    def profile_name(self) -> str | None:
        """The selected profile."""
        return self.revision.profile_name

    @property
    def effective_rule(self) -> Rule:
        """The rule under the selected profile, for reading and running. Edits start from `rule`."""
        return self.revision.effective_rule

    @property
    def issues(self) -> list[ValidationIssue]:
        """The rule's validation issues."""
        return self.revision.issues

    @property
    def is_validated(self) -> bool:
        """Whether `validated` has been emitted for the current rule."""
        return self.revision.is_validated

    @property
    def plan(self) -> Plan | None:
        """The rule's output tables, or None if a property path is invalid."""
        return self.revision.plan

    @property
    def is_modified(self) -> bool:
        """Whether there are unsaved edits."""
        return not self.undo_stack.isClean()

    @property
    def scanned_leaf_count(self) -> int:
        """The number of values that the last scan found."""
        return len(self._scanned_leaves[1]) if self._scanned_leaves else 0

    def get_discovered_leaves(self) -> dict[PropertyPath, DiscoveredProperty]:
        """Return the values that the scan found and the columns of lookup pages, by path."""
        leaves = []
        if self.discovery:
            self._scanned_leaves = _list_leaves(self.discovery, self.revision, self._scanned_leaves)
            leaves += self._scanned_leaves[1]
        for _, page in self.lookup_catalog.pages:
            leaves += page.children
        return {leaf.path: leaf for leaf in leaves}

    def apply_edit(
        self, rule: Rule, description: str, origin: object = None, merge_key: str | None = None
    ) -> None:
        """Call `push_rule` with `rule`, after adapting the settings that depend on the edit."""
        if rule.source == self.rule.source:
            rule = self.lookup_catalog.complete_rule(rule)
        rule = keep_condition_types(self.rule, rule, FilterContext())
        self.push_rule(keep_key_column_names(self.rule, rule), description, origin, merge_key)

    def push_rule(
        self, rule: Rule, description: str, origin: object = None, merge_key: str | None = None
    ) -> None:
        """Replace the rule with exactly `rule` as an undo step, unless it adds a password.

        Consecutive edits with the same `merge_key`, such as keystrokes, form one step.
        """
        new_urls = _get_urls(rule) - _get_urls(self.rule)
        if any(url and contains_password(url) for url in new_urls):
            self.reject_edit(
                BixError(
                    "A URL in a rule must not contain a password.",
                    "Use a saved connection or a password variable.",
                )
            )
        elif rule != self.rule:
            self.undo_stack.push(
                EditCommand(self, rule, description=description, origin=origin, merge_key=merge_key)
            )

    def pin_names(self, rule: Rule) -> Rule:
        """Return `rule` with its generated names stored, unless a property path is invalid."""
        return pin_generated_names(rule) if self.plan else rule

    def reject_edit(self, error: BixError) -> None:
        """Report why an edit is refused, and make its control show the rule's value again."""
        self.edit_rejected.emit(error)
        self.changed.emit(None)

    def set_field(
        self, field: str, value: object, origin: object = None, *, mergeable: bool = False
    ) -> None:
        """Set the dotted `field`, such as `source.table`, as an undo step."""
        name = field.rpartition(".")[2].strip("_").replace("_", " ")
        self.apply_edit(
            set_field(self.rule, field, value),
            f"Change {name}",
            origin=origin,
            merge_key=field if mergeable else None,
        )

    def replace_rule(self, rule: Rule, origin: object) -> None:
        """Replace the rule without an undo step, keeping its file path."""
        self._autosave_timer.start()
        rule = replace(rule, file=self.rule.file)
        self._set_revision(RuleRevision(rule, self.profile_name), origin)

    def select_profile(self, profile_name: str | None) -> None:
        """Select one of the rule's profiles; any other name selects none. This is not an edit."""
        revision = RuleRevision(self.rule, profile_name)
        if revision.profile_name != self.profile_name:
            self._set_revision(revision, origin=None)

    def set_connections(self, connections: Sequence[SavedConnection]) -> None:
        """Replace the saved connections that the rule's controls offer."""
        if connections != self.connections:
            self.connections = connections
            self.connections_changed.emit()

    def reload_connection(self, name: str) -> None:
        """Scan and preview the source again if it uses the saved connection `name`."""
        if self.effective_rule.source.connection == name:
            self._discovery_inputs = None
            self.schedule_validation()

    def is_file_database(self, settings: SourceSettings | FileSpecification) -> bool:
        """Return whether `settings` name a database in a file, which has no login or schema."""
        for connection in self.connections:
            if connection.name == settings.connection:
                return CONNECTION_TYPES[connection.product].is_file
        return (settings.url or "").startswith(SQLITE_URL_PREFIX)

    def schedule_validation(self) -> None:
        """Validate the rule, and then scan its source, once the pending events are processed."""
        self._validation_timer.start(FIRST_VALIDATION_DELAY_MS)

    def start_save(self, on_saved: Callable[[], object]) -> None:
        """Write the rule to its file in the background. A failure emits `edit_rejected`."""
        rule = self.rule
        future = save_rule_in_order(rule)

        def wait_for_save(handle: TaskHandle) -> tuple[Rule, Callable[[], object]]:
            future.result()
            return rule, on_saved

        self._save_task.start(wait_for_save)

    def reload_rule(self) -> None:
        """Load the rule from its file, as an undo step."""
        self.push_rule(load_rule(self.rule.file), "Reload")
        self._mark_saved()

    def close(self) -> None:
        """Stop the timers and delete the recovery copy."""
        self._validation_timer.stop()
        self._autosave_timer.stop()
        delete_recovery_copy(self.rule.file)

    def start_discovery(self, *, full_scan: bool = False) -> None:
        """Scan the source's properties in the background."""
        revision = self.revision

        def scan_source(handle: TaskHandle) -> tuple[DiscoveryResult, _ScannedLeaves]:
            def report_progress(case_count: int, fraction_done: float) -> None:
                status = f"Scanning: {case_count:,} cases"
                if full_scan:
                    status += f", {fraction_done:.0%}"
                handle.check_cancelled(status)

            discovery = discover_rule_properties(
                revision.effective_rule,
                full_scan_max_bytes=math.inf if full_scan else AUTO_SCAN_MAX_BYTES,
                max_class_scan_cases=math.inf if full_scan else AUTO_CLASS_SCAN_MAX_CASES,
                on_progress=report_progress,
            )
            return discovery, _list_leaves(discovery, revision, cached=None)

        self.discovery_task.start(scan_source)
        self.discovery_changed.emit()

    def _on_source_scanned(self, result: tuple[DiscoveryResult, _ScannedLeaves]) -> None:
        discovery, self._scanned_leaves = result
        self._set_discovery(discovery, error=None)

    def _on_saved(self, result: tuple[Rule, Callable[[], object]]) -> None:
        rule, on_saved = result
        self._saved_rule = rule
        if rule is self.rule:
            self._mark_saved()
            on_saved()
        else:  # It was edited during the save, so no state of the undo stack is known to be saved.
            self.undo_stack.resetClean()
            self._watch_file()

    def _set_revision(self, revision: RuleRevision, origin: object) -> None:
        has_other_profile = revision.profile_name != self.profile_name
        self.revision = revision
        self._validation_task.cancel()
        self._validation_timer.start(VALIDATION_DELAY_MS)
        self.changed.emit(origin)
        if has_other_profile:
            self.profile_changed.emit()

    def _set_discovery(self, discovery: DiscoveryResult | None, error: BixError | None) -> None:
        self.discovery = discovery
        self.discovery_error = error
        self.discovery_count += 1
        self.discovery_changed.emit()

    def _update_recovery_copy(self) -> None:
        if self.is_modified:
            save_recovery_copy(self.rule)
        else:
            delete_recovery_copy(self.rule.file)

    def _mark_saved(self) -> None:
        self._saved_rule = self.rule
        self.undo_stack.setClean()
        delete_recovery_copy(self.rule.file)
        self._watch_file()
        self.saved.emit()

    def _watch_file(self) -> None:
        """Watch the rule file again; an atomic save replaces the file and ends the watch."""
        path = self.rule.file
        if path.exists() and str(path) not in self._file_watcher.files():
            self._file_watcher.addPath(str(path))

    def _on_file_changed(self) -> None:
        self._watch_file()
        file = self.rule.file
        self._file_check_task.start(lambda handle: load_rule(file))

    def _on_file_loaded(self, rule: Rule) -> None:
        if self._save_task.is_running:  # The change may be that save, so check after it.
            self._on_file_changed()
        elif rule != self._saved_rule:
            self.changed_on_disk.emit()

    def _on_validation_timeout(self) -> None:
        revision = self.revision
        discovery = self.discovery
        scanned_leaves = self._scanned_leaves

        def validate(_handle: TaskHandle) -> tuple[DiscoveryResult | None, _ScannedLeaves | None]:
            revision.validate()
            if discovery is None:
                return None, None
            return discovery, _list_leaves(discovery, revision, scanned_leaves)

        self._validation_task.start(validate)

    def _on_validated(self, result: tuple[DiscoveryResult | None, _ScannedLeaves | None]) -> None:
        discovery, scanned_leaves = result
        if discovery and discovery is self.discovery:
            self._scanned_leaves = scanned_leaves
        self.revision.is_validated = True
        rule = self.effective_rule
        discovery_inputs = (
            replace(rule.source, lookups=()),
            rule.definition.class_,
            rule.definition.class_group,
            rule.filter_criteria.skip_standard_filters,
        )
        if discovery_inputs != self._discovery_inputs:
            self._discovery_inputs = discovery_inputs
            self.start_discovery()
        self.lookup_catalog.refresh(rule)
        self.validated.emit()


def _list_leaves(
    discovery: DiscoveryResult, revision: RuleRevision, cached: _ScannedLeaves | None
) -> _ScannedLeaves:
    """Return the leaves of `discovery` under the rule's page modes; `cached` if it has those."""
    overrides = revision.mode_overrides
    if cached and cached[0] == overrides:
        return cached
    return overrides, list(discovery.iter_leaves(overrides))


def _get_urls(rule: Rule) -> set[str | None]:
    return {get_field(rule, field) for field in _URL_FIELDS}
