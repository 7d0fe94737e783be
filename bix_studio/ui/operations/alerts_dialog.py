"""The Alerts dialog."""

from dataclasses import replace

from PySide6.QtWidgets import QLineEdit, QWidget

from bix_studio.errors import BixError
from bix_studio.plan.validation.operations import validate_notifications
from bix_studio.rules.model import AlertEvent, Notifications
from bix_studio.state.alert_urls import save_alert_url
from bix_studio.ui.dialogs.base import Dialog
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.tasks import BackgroundTask
from bix_studio.ui.widgets.builders import (
    create_button,
    create_checkbox,
    create_form,
    create_label,
    create_vbox,
    set_label_status,
    wrap_layout,
)
lazy from bix_studio.engine.alerts import create_notifier, resolve_alert_url, send_test_alert

_EVENT_LABELS: dict[AlertEvent, str] = {
    "failure": "A run fails",
    "rejects": "Cases are rejected",
    "schema_change": "Properties are new or missing, or the volume is unusual",
    "success": "A run succeeds",
}


class AlertsDialog(Dialog):
    """Edits the rule's `notifications`. A typed URL goes to the keyring, and never to the rule."""

    def __init__(self, parent: QWidget, document: RuleDocument) -> None:
        super().__init__(parent, "Alerts", min_width=600)
        self._document = document
        settings = document.rule.notifications
        example = "mailtos://user:password@example.com, slack://…, json://host/path"
        self._url_edit = QLineEdit(
            placeholderText="Stored in the keyring" if settings.keyring_entry else example
        )
        self._url_edit.setEchoMode(QLineEdit.EchoMode.PasswordEchoOnEdit)
        self._variable_edit = QLineEdit(
            settings.url_env or "", placeholderText="Environment variable name, for a service"
        )
        self._url_edit.textEdited.connect(self._variable_edit.clear)
        self._variable_edit.textEdited.connect(self._url_edit.clear)
        self._checkboxes = {
            event: create_checkbox(label, event in settings.events)
            for event, label in _EVENT_LABELS.items()
        }
        self._status_label = create_label(
            "Alerts contain counts and property names, and no case data.", "muted", wrap=True
        )
        self._test_task = BackgroundTask(self, self._on_test_sent, self._show_error)
        self._save_task = BackgroundTask(self, self._apply_settings, self._show_error)
        form = create_form(
            ("Apprise URL", self._url_edit),
            ("Or URL variable", self._variable_edit),
            ("Send when", wrap_layout(create_vbox(*self._checkboxes.values(), spacing=4))),
        )
        self.build_layout(
            create_vbox(form, self._status_label),
            create_button("OK", self._save_settings, tone="primary"),
            create_button("Send Test", self._send_test, "send-outline"),
            create_button("Turn Off", lambda: self._apply_settings(Notifications())),
        )

    def _build_settings(self) -> Notifications:
        variable = self._variable_edit.text().strip() or None
        return Notifications(
            url_env=variable,
            keyring_entry=None if variable else self._document.rule.notifications.keyring_entry,
            events=tuple(event for event, box in self._checkboxes.items() if box.isChecked()),
        )

    def _send_test(self) -> None:
        settings = self._build_settings()
        url = self._url_edit.text().strip()
        rule_name = self._document.rule.name

        def send(_handle: object) -> None:
            _require_valid_settings(settings)
            send_test_alert(url or resolve_alert_url(settings), rule_name)

        set_label_status(self._status_label, "Sending…")
        self._test_task.start(send)

    def _save_settings(self) -> None:
        settings = self._build_settings()
        url = self._url_edit.text().strip()

        def store_url(_handle: object) -> Notifications:
            _require_valid_settings(settings)
            if not url:
                return settings
            create_notifier(url)  # Raises for an invalid URL.
            return replace(settings, keyring_entry=save_alert_url(url))

        self._save_task.start(store_url)

    def _apply_settings(self, settings: Notifications) -> None:
        self._document.set_field("notifications", settings)
        self.accept()

    def _on_test_sent(self, _result: None) -> None:
        set_label_status(self._status_label, "The test alert was sent.", "strong")

    def _show_error(self, error: BixError) -> None:
        set_label_status(self._status_label, str(error), "bad")


def _require_valid_settings(settings: Notifications) -> None:
    if issue := next(validate_notifications(settings), None):
        raise BixError(issue.message, issue.suggestion)
