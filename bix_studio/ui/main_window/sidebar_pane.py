"""The sidebar with the buttons above and below it."""

from collections.abc import Callable

from PySide6.QtWidgets import QWidget

from bix_studio.ui.main_window.sidebar import Sidebar
from bix_studio.ui.widgets.builders import create_button, create_vbox


class SidebarPane(QWidget):
    """Shows New Rule above `sidebar`, and a Run button below it if several rules are selected."""

    def __init__(
        self,
        sidebar: Sidebar,
        show_new_rule_wizard: Callable[[], object],
        run_selected_rules: Callable[[], object],
    ) -> None:
        super().__init__()
        self._sidebar = sidebar
        new_rule_button = create_button("New Rule", show_new_rule_wizard, "plus")
        self._run_button = create_button("", run_selected_rules, "play", "primary")
        self.setLayout(create_vbox(new_rule_button, (sidebar, 1), self._run_button, spacing=4))
        self.setFixedWidth(180)
        sidebar.itemSelectionChanged.connect(self._update_run_button)
        self._update_run_button()

    def toggle_visibility(self) -> None:
        """Hide the pane, or show it and focus the sidebar."""
        self.setVisible(self.isHidden())
        if not self.isHidden():
            self._sidebar.setFocus()

    def _update_run_button(self) -> None:
        rule_count = len(self._sidebar.get_selected_files())
        self._run_button.setText(f"Run {rule_count} Rules")
        self._run_button.setVisible(rule_count > 1)
