"""Desktop notifications for runs that need attention, whichever process ran them."""

from collections.abc import Iterator

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QApplication, QSystemTrayIcon, QWidget

from bix_studio.rules.model import Notifications
from bix_studio.ui.main_window.state_poller import StateSnapshot
from bix_studio.ui.theme import get_icon
lazy from bix_studio.engine.alerts import (
    Alert,
    build_run_alert,
    build_startup_alert,
    get_alert_events,
)
lazy from bix_studio.engine.scheduler import STARTUP_FAILURE_PREFIX


class DesktopNotifier(QObject):
    """Shows each new failure, reject and drift in the system tray, or flashes the task bar."""

    notified = Signal(str, str)  # The title and the text.

    def __init__(self, window: QWidget) -> None:
        super().__init__(window)
        self._window = window
        self._tray_icon: QSystemTrayIcon | None = None
        self._known_keys: set[object] | None = None  # None until the first snapshot.

    def show_new_alerts(self, snapshot: StateSnapshot) -> None:
        """Notify of what has happened since the previous snapshot."""
        alerts = dict(_iter_alerts(snapshot))
        if self._known_keys is not None:
            for key, alert in alerts.items():
                if key not in self._known_keys:
                    self._show_alert(alert)
        self._known_keys = set(alerts)

    def _show_alert(self, alert: Alert) -> None:
        if QSystemTrayIcon.isSystemTrayAvailable():
            if self._tray_icon is None:
                self._tray_icon = QSystemTrayIcon(get_icon("bell-outline"), self)
                self._tray_icon.setToolTip("BIX Studio")
                self._tray_icon.messageClicked.connect(self._window.activateWindow)
                self._tray_icon.show()
            self._tray_icon.showMessage(
                alert.title, alert.body, QSystemTrayIcon.MessageIcon.Warning
            )
        else:
            QApplication.alert(self._window)
        self.notified.emit(alert.title, alert.body)


def _iter_alerts(snapshot: StateSnapshot) -> Iterator[tuple[object, Alert]]:
    """Yield each alert with a key that identifies its event."""
    for run in snapshot.recent_runs:
        if not get_alert_events(run).isdisjoint(Notifications().events):
            yield (run.time, run.status), build_run_alert(run)
    for record in snapshot.schedules:
        if (record.last_message or "").startswith(STARTUP_FAILURE_PREFIX):
            schedule = record.schedule
            alert = build_startup_alert(schedule.name, schedule.flags.profile)
            yield (schedule.name, record.last_message), alert
