"""The File Specification tab."""

from datetime import UTC, datetime

from PySide6.QtWidgets import QFormLayout, QWidget

from bix_studio.outputs.storage.file_naming import get_example_file_names
from bix_studio.rules.file_names import WILDCARDS, RunMetadata, find_unknown_wildcards
from bix_studio.rules.model import FileSpecification
from bix_studio.rules.output_formats import get_output_format, uses_target_database
from bix_studio.rules.timestamps import format_timestamp
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.model.field_binder import FieldBinder
from bix_studio.ui.tabs.filter_criteria.condition_row import (
    format_condition_value,
    parse_value_list,
)
from bix_studio.ui.widgets.builders import (
    ElidedLabel,
    create_form,
    create_hbox,
    create_label,
    create_scroll_area,
    create_vbox,
    wrap_layout,
)
from bix_studio.ui.widgets.choices import (
    ENCODINGS,
    FORMAT_LABELS,
    list_time_zones,
)

MAX_SPLIT_ROWS = 2**31 - 1  # The limit of QSpinBox.
EXAMPLE_RUN_NUMBER = 7

_DEFAULTS = FileSpecification()
_PASSWORD_PLACEHOLDER = "Environment variable name"
_WILDCARD_SUMMARY = "%n table, %i run, %s number, %c class, %r rule, %d date, %t time"
_MANIFEST_LABELS = {"csv": "CSV", "xml": "XML", "database": "Database tables", "none": "None"}
_RUN_COLUMN_LABELS = {name: name for name in ("pxRunIdentifier", "pxExtractIdentifier")}
_LOAD_LABELS = {"append": "Append: keep every version", "replace": "Replace each case by its key"}
_QUOTING_LABELS = {"minimal": "Where needed", "all": "All values"}
_LINE_ENDING_LABELS = {"crlf": "CRLF", "lf": "LF"}
_LINE_BREAK_LABELS = {
    "keep": "Keep, quoted",
    "space": "Replace with spaces",
    "escape": "Write as \\n",
}
_ILLEGAL_CHARACTER_LABELS = {
    "reject": "Reject the case",
    "replace": "Replace with U+FFFD, and count",
}


class FileSpecificationTab(QWidget):
    """Edits the rule's `file_specification` section, showing only the fields that apply."""

    def __init__(self, document: RuleDocument) -> None:
        super().__init__()
        self._document = document
        binder = FieldBinder(self, document)
        self._example_label = ElidedLabel()
        self._description_label = create_label("", "muted", wrap=True)
        self._split_spin_box = binder.create_spin_box(
            "file_specification.split_rows", MAX_SPLIT_ROWS, " rows", "Never", zero_is_none=True
        )
        self._zip_checkbox = binder.create_checkbox("file_specification.zip", "Zip each run")
        self._load_combo_box = binder.create_combo_box("file_specification.load", _LOAD_LABELS)
        self._files_form = self._create_files_form(binder)
        self._database_form = self._create_database_form(binder)
        # Only the formats that have options of their own.
        self._sections_by_format = {
            "csv": _create_section(
                "CSV", _create_csv_syntax_form(binder), _create_csv_value_form(binder)
            ),
            "xml": _create_section("XML", _create_xml_form(binder)),
        }
        self._sftp_section = _create_section("SFTP", _create_sftp_form(binder))
        self._database_section = _create_section("TARGET DATABASE", self._database_form)

        files_layout = create_vbox(_create_section("FILES", self._files_form), None)
        options_layout = create_vbox(
            *self._sections_by_format.values(),
            self._sftp_section,
            self._database_section,
            self._description_label,
            None,
            spacing=12,
        )
        content = create_hbox((files_layout, 2), (options_layout, 3), spacing=24)
        self.setLayout(create_vbox(create_scroll_area(content)))

        document.changed.connect(self._update_visibility)
        document.connections_changed.connect(self._update_visibility)
        document.validated.connect(self._update_example)
        self._update_visibility()
        self._update_example()
        binder.update_issues()

    def _create_files_form(self, binder: FieldBinder) -> QFormLayout:
        directory_edit = binder.create_line_edit(
            "file_specification.directory", "out, s3://bucket/feed or sftp://user@host/feed", str
        )
        wildcard_help = "\n".join(f"{code}  {meaning}" for code, meaning in WILDCARDS.items())
        file_name_edit = binder.create_line_edit(
            "file_specification.file_name", "%n_%i", str, tooltip=wildcard_help
        )
        return create_form(
            ("Output format", binder.create_combo_box("definition.output_format", FORMAT_LABELS)),
            ("Directory", binder.add_browse_buttons(directory_edit, "Directory")),
            ("File name", file_name_edit),
            ("", self._example_label),
            ("", create_label(_WILDCARD_SUMMARY, "muted", wrap=True)),
            ("Manifest", binder.create_combo_box("file_specification.manifest", _MANIFEST_LABELS)),
            ("Run column", binder.create_combo_box("definition.run_column", _RUN_COLUMN_LABELS)),
            (
                "",
                binder.create_checkbox("definition.include_run_columns", "Include the run columns"),
            ),
            (
                "Key columns",
                binder.create_line_edit(
                    "definition.key_columns",
                    "As in the source",
                    parse_value_list,
                    format_condition_value,
                ),
            ),
            (
                "Flat table",
                binder.create_line_edit(
                    "definition.flat_table", "None; or a list such as .LineItems()"
                ),
            ),
            (
                "Mask key variable",
                binder.create_line_edit(
                    "definition.mask_key_env",
                    "None: the key is in this computer's keyring",
                    tooltip="The environment variable with the secret of keyed hashes.",
                ),
            ),
            ("Split after", self._split_spin_box),
            ("", self._zip_checkbox),
            (
                "",
                binder.create_checkbox("file_specification.overwrite", "Overwrite existing files"),
            ),
            (
                "",
                binder.create_checkbox(
                    "definition.fail_on_schema_change",
                    "Fail on schema changes",
                    "Publish nothing if a property is new or a selected one has stopped appearing.",
                ),
            ),
        )

    def _create_database_form(self, binder: FieldBinder) -> QFormLayout:
        def create_edit(name: str, placeholder: str = "") -> QWidget:
            return binder.create_line_edit(
                f"file_specification.{name}", placeholder, commit_on_finish=True
            )

        create_tables_checkbox = binder.create_checkbox(
            "file_specification.create_tables",
            "Create missing tables",
            "If off, run the DDL in the target database before the first run.",
        )
        foreign_keys_checkbox = binder.create_checkbox(
            "file_specification.foreign_keys",
            "Declare foreign keys",
            "If off, the DDL has no foreign keys, and loads are up to twice as fast."
            " Existing tables keep theirs.",
        )
        self._server_edits = {
            "user": create_edit("user"),
            "password_env": create_edit("password_env", _PASSWORD_PLACEHOLDER),
            "schema": create_edit("schema", "Default schema"),
        }
        return create_form(
            ("Connection", binder.create_connection_combo_box("file_specification.connection")),
            ("Or a URL", create_edit("url", "postgresql://host:5432/name")),
            ("User", self._server_edits["user"]),
            ("Password variable", self._server_edits["password_env"]),
            ("Schema", self._server_edits["schema"]),
            ("Load", self._load_combo_box),
            ("", create_tables_checkbox),
            ("", foreign_keys_checkbox),
        )

    def _update_visibility(self) -> None:
        rule = self._document.rule
        output_format = get_output_format(rule)
        format_section = self._sections_by_format.get(rule.definition.output_format)
        for section in self._sections_by_format.values():
            section.setVisible(section is format_section)
        self._sftp_section.setVisible(rule.file_specification.directory.startswith("sftp://"))
        self._database_section.setVisible(uses_target_database(rule))
        for control in (self._split_spin_box, self._zip_checkbox):
            self._files_form.setRowVisible(control, not output_format.is_database)
        self._database_form.setRowVisible(self._load_combo_box, output_format.is_database)
        is_file_database = self._document.is_file_database(rule.file_specification)
        for name, server_edit in self._server_edits.items():
            is_set = bool(getattr(rule.file_specification, name))
            self._database_form.setRowVisible(server_edit, is_set or not is_file_database)
        self._description_label.setText(output_format.description)

    def _update_example(self) -> None:
        rule = self._document.rule
        if unknown_wildcards := find_unknown_wildcards(rule.file_specification.file_name):
            self._example_label.set_status(f"{unknown_wildcards[0]} is not a wildcard.", "bad")
        elif plan := self._document.plan:
            run_metadata = RunMetadata(
                f"{rule.name}-{EXAMPLE_RUN_NUMBER}",
                format_timestamp(datetime.now(UTC)),
                EXAMPLE_RUN_NUMBER,
            )
            file_names = get_example_file_names(rule, plan, run_metadata)
            self._example_label.set_status(", ".join(file_names), "strong")


def _create_section(heading: str, *forms: QFormLayout) -> QWidget:
    forms_layout = create_hbox(*((form, 1) for form in forms), spacing=20)
    return wrap_layout(create_vbox(create_label(heading, "heading"), forms_layout))


def _parse_delimiter(text: str) -> str:
    return "\t" if text.lower() in ("tab", "\\t") else text or _DEFAULTS.delimiter


def _format_delimiter(delimiter: object) -> str:
    return "Tab" if delimiter == "\t" else str(delimiter)


def _create_csv_syntax_form(binder: FieldBinder) -> QFormLayout:
    delimiter = binder.create_editable_combo_box(
        "file_specification.delimiter",
        placeholder=",",
        parse=_parse_delimiter,
        format_value=_format_delimiter,
        choices=[",", ";", "Tab", "|"],
    )
    line_ending = binder.create_combo_box("file_specification.line_ending", _LINE_ENDING_LABELS)
    line_breaks = binder.create_combo_box("file_specification.line_breaks", _LINE_BREAK_LABELS)
    spreadsheet = binder.create_checkbox(
        "file_specification.spreadsheet",
        "For spreadsheets",
        "Adds a byte order mark, and escapes text that would be evaluated as a formula.",
    )
    return create_form(
        ("Delimiter", delimiter),
        ("Quoting", binder.create_combo_box("file_specification.quoting", _QUOTING_LABELS)),
        ("Null marker", binder.create_line_edit("file_specification.null_marker", "Empty", str)),
        ("Line ending", line_ending),
        ("Line breaks", line_breaks),
        ("", spreadsheet),
    )


def _create_csv_value_form(binder: FieldBinder) -> QFormLayout:
    encoding = binder.create_editable_combo_box(
        "file_specification.encoding",
        placeholder=_DEFAULTS.encoding,
        parse=lambda text: text.strip() or _DEFAULTS.encoding,
        choices=ENCODINGS,
    )
    date_format = binder.create_line_edit(
        "file_specification.date_format", "ISO, or %d.%m.%Y", lambda text: text or None
    )
    datetime_format = binder.create_line_edit(
        "file_specification.datetime_format", "ISO, or %d.%m.%Y %H:%M", lambda text: text or None
    )
    time_zone = binder.create_editable_combo_box(
        "file_specification.time_zone",
        placeholder=_DEFAULTS.time_zone,
        parse=lambda text: text.strip() or _DEFAULTS.time_zone,
        choices=list_time_zones(),
    )
    return create_form(
        ("Encoding", encoding),
        ("Dates", date_format),
        ("Datetimes", datetime_format),
        ("Time zone", time_zone),
        ("", binder.create_checkbox("file_specification.byte_order_mark", "Byte order mark")),
    )


def _create_xml_form(binder: FieldBinder) -> QFormLayout:
    illegal_characters = binder.create_combo_box(
        "file_specification.illegal_characters",
        _ILLEGAL_CHARACTER_LABELS,
        "XML does not allow most control characters.",
    )
    return create_form(("Control characters", illegal_characters))


def _create_sftp_form(binder: FieldBinder) -> QFormLayout:
    host_key = binder.create_line_edit(
        "file_specification.host_key", "SHA256:…, if not in known_hosts"
    )
    key_file = binder.create_line_edit("file_specification.key_file", "Default SSH keys")
    password_variable = binder.create_line_edit(
        "file_specification.directory_password_env", _PASSWORD_PLACEHOLDER
    )
    return create_form(
        ("Host key", host_key),
        ("Key file", binder.add_browse_buttons(key_file, "File")),
        ("Password variable", password_variable),
    )
