"""The editor's header: the rule's name, source and destination, and the Run buttons."""

from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from bix_studio.rules.model import Rule, SourceSettings
from bix_studio.rules.output_formats import get_output_format
from bix_studio.ui.widgets.builders import (
    ElidedLabel,
    create_button,
    create_hbox,
    create_vbox,
    escape_tooltip,
)

MAX_DESTINATION_WIDTH = 260


class EditorHeader(QWidget):
    """Describes a rule, and emits a signal for each of its buttons."""

    source_requested = Signal()
    save_requested = Signal()
    run_requested = Signal()
    run_options_requested = Signal()
    trial_requested = Signal()
    connectivity_test_requested = Signal()

    def __init__(self, profile_selector: QWidget) -> None:
        super().__init__()
        self._title_label = ElidedLabel(tone="title")
        self._subtitle_label = ElidedLabel()
        self.destination_label = ElidedLabel()
        self.destination_label.setMaximumWidth(MAX_DESTINATION_WIDTH)
        self.test_button = create_button(
            "Test Connectivity", self.connectivity_test_requested.emit, tone="link"
        )
        self._run_button = create_button("Run", self.run_requested.emit, "play", "primary")
        self._run_button.setToolTip("Run now (F5)")
        self._options_button = create_button("Run with Options…", self.run_options_requested.emit)
        self.title_row = create_hbox(
            (self._title_label, 1),
            profile_selector,
            create_button("Save", self.save_requested.emit, "content-save-outline"),
            create_button("Trial Run", self.trial_requested.emit, "flask-outline"),
            self._options_button,
            self._run_button,
            spacing=6,
        )
        subtitle_row = create_hbox(
            self._subtitle_label,
            create_button("Change…", self.source_requested.emit, tone="link"),
            self.test_button,
            None,
            self.destination_label,
            spacing=4,
        )
        self.setLayout(create_vbox(self.title_row, subtitle_row, spacing=0))

    def show_rule(self, rule: Rule) -> None:
        """Show the name, class, source and destination of `rule`."""
        subtitle_parts = [rule.definition.class_ or "All classes", _describe_source(rule.source)]
        if rule.filter_criteria.use_last_updated_time_as_start:
            subtitle_parts.append("delta")
        self._title_label.set_status(rule.name)
        self._subtitle_label.set_status("  ·  ".join(subtitle_parts))
        short_text, location = _describe_destination(rule)
        self.destination_label.set_status(short_text)
        self.destination_label.setToolTip(escape_tooltip(location))

    def set_running(self, is_running: bool) -> None:
        """Disable the Run buttons while `is_running`."""
        self._run_button.setEnabled(not is_running)
        self._options_button.setEnabled(not is_running)


def _describe_source(source: SourceSettings) -> str:
    """Return the connection, file, database or host name, then the table or data view."""
    location = source.path or source.url or (source.api or "").removesuffix("/prweb")
    name = source.connection or Path(location).name.partition("?")[0]
    return (
        " / ".join(filter(None, (name, source.table, source.query and "query", source.data_view)))
        or "no source"
    )


def _describe_destination(rule: Rule) -> tuple[str, str]:
    """Return a short description of where a run writes, and the full location."""
    spec = rule.file_specification
    output_format = get_output_format(rule)
    if output_format.is_database:
        location = spec.connection or (spec.url or "").partition("?")[0]
        name = " / ".join(filter(None, (location.rpartition("://")[2].lstrip("/"), spec.schema)))
        verb = "Replaces in" if spec.load == "replace" else "Appends to"
        return f"{verb} {name}" if name else "No target database", location
    if "://" in spec.directory or "\0" in spec.directory:
        return f"{output_format.label} to {spec.directory}", spec.directory
    directory = rule.file.parent / spec.directory
    return f"{output_format.label} to {Path(*directory.parts[-2:])}", str(directory)
