"""The Name and Source dialog."""

import re
from functools import partial
from typing import NamedTuple

from PySide6.QtCore import QSignalBlocker
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QWidget

from bix_studio.rules.model import DEFAULT_KEY, Rule, SourceSettings
from bix_studio.sources.api.kind import ApiSourceKind
from bix_studio.sources.files.kind import FileSourceKind
from bix_studio.sources.kind import SourceKind
from bix_studio.sources.sql.kind import SqlSourceKind
from bix_studio.ui.dialogs.base import Dialog
from bix_studio.ui.dialogs.join import format_pairs, split_names
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.model.field_binder import FieldBinder
from bix_studio.ui.tasks import BackgroundTask
from bix_studio.ui.widgets.builders import (
    create_button,
    create_combo_box,
    create_form,
    create_hbox,
    create_label,
    create_scroll_area,
    create_vbox,
    set_choices,
    set_label_status,
)
from bix_studio.ui.widgets.choices import ENCODINGS, list_time_zones
from bix_studio.ui.widgets.file_layout import DECIMAL_SEPARATOR_CHOICES, parse_header_row
from bix_studio.ui.widgets.joins_editor import JoinsEditor
from bix_studio.ui.widgets.query_editor import QueryEditor
lazy from bix_studio.engine.design.rule_generation import list_source_tables
lazy from bix_studio.engine.endpoints import get_source_kind

type _FormRow = tuple[str, QWidget]


class _LocationType(NamedTuple):
    """One way of specifying where the source is."""

    label: str
    default_kind: SourceKind  # A saved connection's actual kind depends on its product.
    login_settings: tuple[str, ...] = ()


# Keyed by the setting that contains the location.
_LOCATION_TYPES = {
    "path": _LocationType("Files", FileSourceKind()),
    "connection": _LocationType("Saved connection", SqlSourceKind()),
    "url": _LocationType("Database URL", SqlSourceKind(), ("user", "password_env")),
    "api": _LocationType("Pega DX API", ApiSourceKind(), ("oauth", "user", "password_env")),
}
_COMMON_SETTINGS = ("key", "time_zone")
_SERVER_SETTINGS = {"user", "password_env", "schema", "read_from_stream"}


class SourceDialog(Dialog):
    """Edits the rule's name and `[source]`. Edits apply immediately and can be undone."""

    def __init__(self, parent: QWidget, document: RuleDocument) -> None:
        super().__init__(parent, "Name and Source", min_width=860)
        self.resize(940, 540)
        self._document = document
        # The kind of the saved connection. It is a guess until the connection has been loaded.
        self._connection_kind: SourceKind | None = None
        if document.rule.source.data_view:
            self._connection_kind = ApiSourceKind()
        self._inspected_login: tuple[str | None, ...] | None = None

        binder = FieldBinder(self, document)
        self._location_combo = create_combo_box(
            "", [(name, location.label) for name, location in _LOCATION_TYPES.items()]
        )
        self._table_combo = binder.create_editable_combo_box("source.table", "Table or view")
        self._setting_rows = {
            **_create_location_rows(binder),
            **_create_layout_rows(binder, self._table_combo, QueryEditor(document)),
            **_create_query_rows(binder),
        }
        self._form = create_form(
            ("Rule name", binder.create_line_edit("name", parse=str)),
            ("Read from", self._location_combo),
            *self._setting_rows.values(),
        )
        self._joins_editor = JoinsEditor(document)
        self._status_label = create_label("", "muted", wrap=True)
        # Discovery fails for the same reasons, and its error is the one shown.
        self._inspection_task = BackgroundTask(self, self._on_source_inspected, lambda error: None)
        settings = create_vbox(self._form, None)
        settings.setContentsMargins(0, 0, 6, 0)
        columns = create_hbox(
            (create_scroll_area(settings), 1), (self._joins_editor, 1), spacing=12
        )
        self._initial_undo_index = document.undo_stack.index()
        self._undo_button = create_button("Undo", self._undo_edit, "undo")
        QShortcut(QKeySequence(QKeySequence.StandardKey.Undo), self, self._undo_edit)
        content = create_vbox((columns, 1), self._status_label)
        self.build_layout(content, None, self._undo_button, close_text="Close")
        document.undo_stack.indexChanged.connect(self._update_undo_button)
        self._update_undo_button()
        self._location_combo.currentIndexChanged.connect(self._on_location_type_changed)
        document.changed.connect(self._on_rule_changed)
        document.discovery_changed.connect(self._show_discovery_status)
        self._on_rule_changed()
        self._show_discovery_status()

    def _undo_edit(self) -> None:
        if self._undo_button.isEnabled():
            self._document.undo_stack.undo()

    def _update_undo_button(self) -> None:
        """Allow undoing only the edits that were made in this dialog."""
        self._undo_button.setEnabled(self._document.undo_stack.index() > self._initial_undo_index)

    def _on_location_type_changed(self) -> None:
        """Reset the settings that do not apply to the new type, since they would be invalid."""
        source = self._document.rule.source
        names = _get_applicable_settings(self._location_combo.currentData())
        settings = SourceSettings(**{name: getattr(source, name) for name in names})
        self._document.set_field("source", settings)
        self._on_rule_changed()

    def _on_rule_changed(self) -> None:
        self._update_visible_rows()
        rule = self._document.rule
        source = rule.source
        login = (source.url, source.connection, source.user, source.password_env)
        if (source.url or source.connection) and login != self._inspected_login:
            self._inspected_login = login
            self._inspection_task.start(lambda handle: _inspect_source(rule))

    def _update_visible_rows(self) -> None:
        """Show the applicable settings, and any other that is set, so that it can be cleared."""
        source = self._document.rule.source
        location_setting = next(
            (name for name in _LOCATION_TYPES if getattr(source, name)),
            self._location_combo.currentData(),
        )
        with QSignalBlocker(self._location_combo):
            self._location_combo.setCurrentIndex(self._location_combo.findData(location_setting))
        kind = self._connection_kind if location_setting == "connection" else None
        applicable_names = _get_applicable_settings(location_setting, kind)
        if self._document.is_file_database(source):
            applicable_names -= _SERVER_SETTINGS
        defaults = SourceSettings()
        for name, (_, widget) in self._setting_rows.items():
            is_set = getattr(source, name) != getattr(defaults, name)
            self._form.setRowVisible(widget, is_set or name in applicable_names)
        self._joins_editor.set_child_tables_supported("lists" in applicable_names)

    def _on_source_inspected(self, result: tuple[SourceKind, list[str]]) -> None:
        self._connection_kind, table_names = result
        set_choices(self._table_combo, table_names)
        self._update_visible_rows()

    def _show_discovery_status(self) -> None:
        document = self._document
        if document.discovery_task.is_running:
            set_label_status(self._status_label, "Reading the source…")
        elif document.discovery_error:
            set_label_status(self._status_label, str(document.discovery_error), "bad")
        elif document.discovery:
            coverage = document.discovery.coverage
            set_label_status(self._status_label, f"The source is readable: scanned {coverage}.")


def _get_applicable_settings(location_setting: str, kind: SourceKind | None = None) -> set[str]:
    location_type = _LOCATION_TYPES[location_setting]
    kind_settings = (kind or location_type.default_kind).setting_names
    return {location_setting, *location_type.login_settings, *kind_settings, *_COMMON_SETTINGS}


def _inspect_source(rule: Rule) -> tuple[SourceKind, list[str]]:
    """Return the source's kind and table names. Connects to it, so run this in the background."""
    return get_source_kind(rule), list_source_tables(rule) or []


def _parse_key(text: str) -> str | tuple[str, ...]:
    names = split_names(text)
    if len(names) > 1:
        return names
    return names[0] if names else DEFAULT_KEY


def _format_key(key: str | tuple[str, ...]) -> str:
    return key if isinstance(key, str) else ", ".join(key)


def parse_view_parameters(text: str) -> dict[str, str]:
    """Parse "a = b, c = d". A comma is part of a value unless a name and "=" follow it."""
    items = re.split(r",(?=\s*[\w.-]+\s*=)", text)
    pairs = (item.partition("=") for item in items if item.strip())
    return {name.strip(): value.strip() for name, _, value in pairs}


def _create_location_rows(binder: FieldBinder) -> dict[str, _FormRow]:
    """Return the rows for the source's location and login, keyed by setting name."""
    create_edit = partial(binder.create_line_edit, commit_on_finish=True)
    path_edit = create_edit("source.path", "exports/*.jsonl")
    return {
        "path": (
            "File, directory or pattern",
            binder.add_browse_buttons(path_edit, "File", "Directory"),
        ),
        "connection": ("Connection", binder.create_connection_combo_box("source.connection")),
        "url": ("URL", create_edit("source.url", "postgresql://host:5432/name")),
        "api": ("API URL", create_edit("source.api", "https://host/prweb")),
        "data_view": (
            "Data view",
            create_edit("source.data_view", "A queryable list, such as D_ClaimList"),
        ),
        "data_view_parameters": (
            "Data view parameters",
            create_edit(
                "source.data_view_parameters",
                placeholder="Such as Region = EMEA, Year = 2025",
                parse=parse_view_parameters,
                format_value=format_pairs,
            ),
        ),
        "oauth": ("", binder.create_checkbox("source.oauth", "OAuth 2 (the user is a client ID)")),
        "user": ("User", create_edit("source.user")),
        "password_env": (
            "Password variable",
            create_edit("source.password_env", "Name of an environment variable"),
        ),
    }


def _create_layout_rows(
    binder: FieldBinder, table_combo: QWidget, query_editor: QWidget
) -> dict[str, _FormRow]:
    """Return the rows that describe how cases are stored, keyed by setting name."""
    create_edit = partial(binder.create_line_edit, commit_on_finish=True)
    key_edit = create_edit(
        "source.key",
        placeholder=DEFAULT_KEY,
        parse=_parse_key,
        format_value=_format_key,
        tooltip="Separate the parts of a composite key with commas.",
    )
    time_zone_combo = binder.create_editable_combo_box(
        "source.time_zone",
        placeholder="UTC",
        parse=lambda text: text.strip() or "UTC",
        choices=list_time_zones(),
        tooltip="Applies to timestamps that have no UTC offset.",
    )
    return {
        "schema": ("Schema", create_edit("source.schema", "Default schema")),
        "table": ("Table", table_combo),
        "query": ("Query", query_editor),
        "document": (
            "Document column",
            create_edit("source.document", "JSON or XML of each case; empty for plain columns"),
        ),
        "records": (
            "Path to cases",
            create_edit("source.records", "Such as .orders(), or .() for a top-level list"),
        ),
        "encoding": (
            "Encoding",
            binder.create_editable_combo_box("source.encoding", "Unicode", choices=ENCODINGS),
        ),
        "sheet": ("Sheet", create_edit("source.sheet", "XLSX: the one with the rule's columns")),
        "header_row": (
            "Header row",
            create_edit("source.header_row", "CSV and XLSX; 0 for none", parse=parse_header_row),
        ),
        "delimiter": (
            "Delimiter",
            binder.create_editable_combo_box(
                "source.delimiter",
                placeholder="CSV: the one that separates the rule's columns",
                parse=lambda text: "\t" if text.casefold() == "tab" else text or None,
                format_value=lambda value: "Tab" if value == "\t" else value or "",
                choices=(",", ";", "Tab", "|"),
            ),
        ),
        "decimal_separator": (
            "Decimal separator",
            binder.create_combo_box("source.decimal_separator", dict(DECIMAL_SEPARATOR_CHOICES)),
        ),
        "optional_columns": (
            "Optional columns",
            create_edit(
                "source.optional_columns",
                placeholder="Names that may be absent, comma-separated",
                parse=split_names,
                format_value=", ".join,
            ),
        ),
        "key": ("Key", key_edit),
        "time_zone": ("Source time zone", time_zone_combo),
    }


def _create_query_rows(binder: FieldBinder) -> dict[str, _FormRow]:
    """Return the rows that control queries and requests, keyed by setting name."""
    timeout_spin_box = binder.create_spin_box(
        "source.query_timeout",
        maximum=86_400,
        suffix=" s",
        zero_text="None",
        tooltip="BIX/selectQueryTimeout in BIX.",
    )
    stream_edit = binder.create_line_edit(
        "source.read_from_stream",
        placeholder="For Pega's binary stream: pr_read_from_stream",
        commit_on_finish=True,
    )
    create_count_spin_box = partial(binder.create_spin_box, suffix="", minimum=1)
    return {
        "query_timeout": ("Query timeout", timeout_spin_box),
        "concurrency": (
            "Concurrent requests",
            create_count_spin_box("source.concurrency", maximum=64),
        ),
        "requests_per_second": (
            "Requests per second",
            create_count_spin_box("source.requests_per_second", maximum=10_000),
        ),
        "read_from_stream": ("Stream function", stream_edit),
    }
