"""The dialog for a saved connection."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFileDialog, QLabel, QLineEdit, QWidget

from bix_studio.databases.connections import CONNECTION_TYPES, SavedConnection
from bix_studio.errors import BixError
from bix_studio.state.connections import remove_connection, save_connection
from bix_studio.ui.dialogs.base import Dialog, show_question
from bix_studio.ui.tasks import BackgroundTask
from bix_studio.ui.widgets.builders import (
    create_button,
    create_checkbox,
    create_combo_box,
    create_form,
    create_hbox,
    create_label,
    create_spin_box,
    create_vbox,
    set_label_status,
    wrap_layout,
)
lazy from bix_studio.engine.design.connectivity import check_connection, check_round_trip
lazy from bix_studio.engine.design.round_trip import RoundTripResult

_TLS_LABELS = {
    "default": "Driver default",
    "off": "Off",
    "require": "Required",
    "verify": "Required, with certificate verification",
}
_COMMON_FIELDS = {"name", "product", "database", "production"}
_LOGIN_FIELDS = {"user", "password", "password_env"}


class ConnectionDialog(Dialog):
    """Adds, edits, tests or removes a connection, showing only its product's fields."""

    saved = Signal(str)  # The connection's name; empty after removal.

    def __init__(
        self,
        parent: QWidget,
        connection: SavedConnection | None = None,
        existing_names: Iterable[str] = (),
    ) -> None:
        """Edit `connection`; if it is None, add one whose name is not in `existing_names`."""
        super().__init__(parent, "Connection" if connection else "New Connection", min_width=520)
        self._original = connection or SavedConnection(name="", host="localhost")
        self._other_names = {name.casefold() for name in existing_names}
        self._other_names.discard(self._original.name.casefold())
        self._create_controls(self._original)
        self._name_edit.setEnabled(connection is None)  # Rules refer to a connection by name.
        self._rows: dict[str, tuple[str, QWidget]] = {
            "name": ("Name", self._name_edit),
            "product": ("Product", self._product_combo),
            "host": ("Host", self._host_edit),
            "port": ("Port", self._port_spin_box),
            "database": ("Database", self._database_row),
            "integrated_login": ("", self._integrated_login_checkbox),
            "oauth": ("", self._oauth_checkbox),
            "user": ("User", self._user_edit),
            "password": ("Password", self._password_edit),
            "password_env": ("Password variable", self._password_env_edit),
            "tls": ("TLS", self._tls_combo),
            "ca_file": ("CA file", self._ca_file_edit),
            "production": ("", self._production_checkbox),
        }
        self._form = create_form(*self._rows.values())
        self._status_label = create_label("", "muted", wrap=True)
        show_status = partial(set_label_status, self._status_label)
        self._test_task = BackgroundTask(self, show_status, self._show_error)
        self._save_task = BackgroundTask(self, self._on_saved, self._show_error)
        self._round_trip_task = BackgroundTask(self, self._show_round_trip, self._show_error)
        self._round_trip_button = create_button(
            "Round Trip", self._test_round_trip, "swap-horizontal"
        )
        self._round_trip_button.setToolTip(
            "Writes values of every type to temporary tables, and reads them back."
        )
        extra_buttons = [
            create_button("Test", self._test_connection, "lan-connect"),
            self._round_trip_button,
        ]
        if connection:
            extra_buttons.append(create_button("Remove…", self._confirm_removal))
        self.build_layout(
            create_vbox(self._form, self._status_label, None),
            create_button("Save", self._save_connection, tone="primary"),
            *extra_buttons,
        )
        self._product_combo.currentIndexChanged.connect(self._update_visible_rows)
        self._integrated_login_checkbox.toggled.connect(self._update_visible_rows)
        self._update_visible_rows()

    @property
    def connection(self) -> SavedConnection:
        """The connection as currently entered."""
        product = self._product_combo.currentData()
        supports_integrated_login = "integrated_login" in CONNECTION_TYPES[product].fields
        integrated_login = supports_integrated_login and self._integrated_login_checkbox.isChecked()
        return replace(
            self._original,
            name=self._name_edit.text().strip(),
            product=product,
            host=self._host_edit.text().strip(),
            port=self._port_spin_box.value() or None,
            database=self._database_edit.text().strip(),
            user=self._user_edit.text().strip(),
            password_env=self._password_env_edit.text().strip(),
            tls=self._tls_combo.currentData(),
            ca_file=self._ca_file_edit.text().strip(),
            integrated_login=integrated_login,
            oauth=self._oauth_checkbox.isChecked(),
            production=self._production_checkbox.isChecked(),
        )

    def _create_controls(self, connection: SavedConnection) -> None:
        self._name_edit = QLineEdit(connection.name)
        self._product_combo = create_combo_box(
            "", [(name, product.label) for name, product in CONNECTION_TYPES.items()]
        )
        self._product_combo.setCurrentIndex(self._product_combo.findData(connection.product))
        self._host_edit = QLineEdit(connection.host)
        self._port_spin_box = create_spin_box(maximum=65_535, value=connection.port or 0)
        self._database_edit = QLineEdit(connection.database)
        self._browse_button = create_button("File…", self._browse_for_file)
        self._database_row = wrap_layout(create_hbox((self._database_edit, 1), self._browse_button))
        self._integrated_login_checkbox = create_checkbox(
            "Log in as the Windows user", connection.integrated_login
        )
        self._oauth_checkbox = create_checkbox(
            "OAuth 2 (the user and password are a client ID and secret)", connection.oauth
        )
        self._user_edit = QLineEdit(connection.user)
        self._password_edit = QLineEdit(echoMode=QLineEdit.EchoMode.Password)
        self._password_edit.setPlaceholderText(
            "Unchanged" if connection.in_keyring else "Stored in the system keyring"
        )
        self._password_env_edit = QLineEdit(
            connection.password_env, placeholderText="Instead of the keyring, for unattended runs"
        )
        self._tls_combo = create_combo_box("", _TLS_LABELS.items())
        self._tls_combo.setCurrentIndex(self._tls_combo.findData(connection.tls))
        self._ca_file_edit = QLineEdit(connection.ca_file)
        self._production_checkbox = create_checkbox("Production system", connection.production)

    def _update_visible_rows(self) -> None:
        connection = self.connection
        connection_type = CONNECTION_TYPES[connection.product]
        visible_fields = _COMMON_FIELDS.union(connection_type.fields)
        if connection.integrated_login:
            visible_fields -= _LOGIN_FIELDS
        for name, (_, widget) in self._rows.items():
            self._form.setRowVisible(widget, name in visible_fields)
        database_label = self._form.labelForField(self._database_row)
        assert isinstance(database_label, QLabel)
        database_label.setText(connection_type.database_label)
        self._port_spin_box.setSpecialValueText(f"{connection_type.port} (default)")
        self._round_trip_button.setEnabled(not connection.is_api)
        self._browse_button.setVisible(connection_type.is_file)
        self._database_edit.setPlaceholderText("https://host/prweb" if connection.is_api else "")

    def _browse_for_file(self) -> None:
        file_name, _ = QFileDialog.getOpenFileName(self, "Select a Database File")
        if file_name:
            self._database_edit.setText(file_name)

    def _test_connection(self) -> None:
        connection = self.connection
        password = self._password_edit.text()
        set_label_status(self._status_label, "Connecting…")
        self._test_task.start(lambda handle: check_connection(connection, password))

    def _test_round_trip(self) -> None:
        connection = self.connection
        password = self._password_edit.text()
        set_label_status(self._status_label, "Writing and reading test values…")
        self._round_trip_task.start(lambda handle: check_round_trip(connection, password))

    def _show_round_trip(self, result: RoundTripResult) -> None:
        if result.differences:
            set_label_status(self._status_label, str(result), "bad")
        else:
            set_label_status(self._status_label, str(result))

    def _save_connection(self) -> None:
        connection = self.connection
        password = self._password_edit.text()
        if connection.name.casefold() in self._other_names:
            message = f"A connection named {connection.name} already exists."
            self._show_error(BixError(message, "Choose another name."))
        else:
            self._save_task.start(lambda handle: save_connection(connection, password).name)

    def _confirm_removal(self) -> None:
        name = self._original.name
        show_question(
            self,
            f"Remove the connection {name} and its password?"
            " Rules that use it cannot run until it is added again.",
            {"Remove": partial(self._save_task.start, lambda handle: remove_connection(name))},
        )

    def _on_saved(self, name: str | None) -> None:
        self.saved.emit(name or "")
        self.accept()

    def _show_error(self, error: BixError) -> None:
        set_label_status(self._status_label, str(error), "bad")
