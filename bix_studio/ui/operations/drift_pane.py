"""A run's schema drift, with a button for each edit that follows it."""

from collections.abc import Callable
from functools import partial

from PySide6.QtWidgets import QWidget

from bix_studio.errors import UsageError
from bix_studio.rules.edits import get_mode_overrides, try_parse_path
from bix_studio.rules.model import Rule
from bix_studio.rules.property_path import get_segment_names, parse_path
from bix_studio.state.runs import RunRecord
from bix_studio.ui.dialogs.base import show_error
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.tasks import BackgroundTask, DebouncedRefresh
from bix_studio.ui.widgets.builders import (
    create_button,
    create_hbox,
    create_label,
    create_scroll_area,
    create_vbox,
    wrap_layout,
)
lazy from bix_studio.engine.design.drift_edits import add_new_property, map_renamed_property
lazy from bix_studio.engine.design.rule_generation import discover_rule_properties
lazy from bix_studio.engine.drift.detection import could_rename
lazy from bix_studio.sources.discovery.inference import DiscoveredProperty

MAX_MAPPING_CHOICES = 3

type _Edit = Callable[[Rule, list[DiscoveredProperty]], Rule]


class DriftPane(QWidget):
    """Lists the new and missing properties of one run, and its unusual volume."""

    def __init__(self, document: RuleDocument) -> None:
        super().__init__()
        self._document = document
        self._record: RunRecord | None = None
        self._rows = QWidget()
        self._rows_layout = create_vbox(self._rows, None, margin=6)
        self.setLayout(create_vbox(create_scroll_area(self._rows_layout)))
        self._scan_task = BackgroundTask(self, self._apply_edit, partial(show_error, self))
        self._refresh = DebouncedRefresh(self, self._show_rows, delay_ms=0)
        document.changed.connect(self._refresh.request_refresh)

    def set_run(self, record: RunRecord) -> None:
        """Show the drift that `record` found."""
        self._record = record
        self._refresh.request_refresh()

    def _show_rows(self) -> None:
        if self._record is None:
            return
        changes = self._record.schema_changes
        rule = self._document.rule
        rows = [
            *(self._create_missing_row(rule, path, changes.added) for path in changes.missing),
            *(self._create_added_row(rule, path) for path in changes.added),
        ]
        if warning := self._record.volume_warning:
            rows.append(create_label(warning, wrap=True))
        if not rows:
            rows.append(create_label("This run found no drift.", "muted"))
        new_rows = wrap_layout(create_vbox(*rows, spacing=4))
        self._rows_layout.insertWidget(0, new_rows)
        self._rows.hide()
        self._rows.deleteLater()
        self._rows = new_rows
        new_rows.show()

    def _create_added_row(self, rule: Rule, path: str) -> QWidget:
        if rule.definition.all_properties or _is_selected(rule, path):
            return _create_row(f"{path} is new.", create_label("Selected", "muted"))
        button = self._create_edit_button(
            f"Add {path}", lambda rule, leaves: add_new_property(rule, parse_path(path), leaves)
        )
        return _create_row(f"{path} is new.", button)

    def _create_missing_row(self, rule: Rule, path: str, added_paths: tuple[str, ...]) -> QWidget:
        candidates = [
            new_path
            for new_path in added_paths
            if could_rename(parse_path(path), parse_path(new_path))
            and _is_selected(rule, path)
            and not _is_selected(rule, new_path)
        ]
        buttons = [
            self._create_edit_button(f"Map to {new_path}", partial(_map_property, path, new_path))
            for new_path in candidates[:MAX_MAPPING_CHOICES]
        ]
        return _create_row(f"{path} has stopped appearing.", *buttons)

    def _create_edit_button(self, text: str, edit: _Edit) -> QWidget:
        def scan_source() -> None:
            rule = self._document.effective_rule
            self._scan_task.start(lambda _handle: (text, edit, _discover_leaves(rule)))

        return create_button(text.replace("&", "&&"), scan_source, tone="link")

    def _apply_edit(self, result: tuple[str, _Edit, list[DiscoveredProperty]]) -> None:
        description, edit, leaves = result
        try:
            if self._document.plan:
                self._document.apply_edit(edit(self._document.rule, leaves), description)
        except UsageError as error:
            show_error(self, error)


def _create_row(text: str, *controls: QWidget) -> QWidget:
    return wrap_layout(create_hbox((create_label(text, wrap=True), 1), *controls, spacing=2))


def _discover_leaves(rule: Rule) -> list[DiscoveredProperty]:
    return list(discover_rule_properties(rule).iter_leaves(get_mode_overrides(rule)))


def _map_property(
    old_path: str, new_path: str, rule: Rule, leaves: list[DiscoveredProperty]
) -> Rule:
    return map_renamed_property(rule, parse_path(old_path), parse_path(new_path), leaves)


def _is_selected(rule: Rule, path_text: str) -> bool:
    """Return whether the rule selects the property or one below it."""
    names = get_segment_names(parse_path(path_text))
    paths = (try_parse_path(selected.path) or () for selected in rule.definition.properties)
    return any(get_segment_names(path[: len(names)]) == names for path in paths)
