"""The header's profile selector, and the Profiles dialog."""

from dataclasses import replace
from functools import partial
from typing import Any

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QLineEdit, QListWidget, QWidget

from bix_studio.plan.validation import validate_rule
from bix_studio.rules.model import ProfileSection
from bix_studio.rules.profiles import is_production_profile
from bix_studio.rules.setting_labels import describe_field
from bix_studio.ui.dialogs.base import Dialog
from bix_studio.ui.model.document import RuleDocument
from bix_studio.ui.widgets.builders import (
    create_button,
    create_combo_box,
    create_form,
    create_hbox,
    create_label,
    create_scroll_area,
    create_vbox,
    escape_tooltip,
    set_accessible_name,
    set_label_status,
    set_style_property,
    wrap_layout,
)

type _Overrides = dict[ProfileSection, dict[str, Any]]

_SETTING_LABELS: dict[tuple[ProfileSection, str], str] = {
    ("source", "connection"): "Source connection",
    ("source", "url"): "Source URL",
    ("source", "password_env"): "Source password variable",
    ("source", "schema"): "Source schema",
    ("source", "table"): "Source table",
    ("source", "path"): "Source files",
    ("file_specification", "directory"): "Output directory",
    ("file_specification", "connection"): "Target connection",
    ("file_specification", "url"): "Target URL",
    ("file_specification", "password_env"): "Target password variable",
    ("file_specification", "schema"): "Target schema",
    ("notifications", "url_env"): "Alert URL variable",
}
_SUGGESTED_NAMES = ("production", "test")


class ProfileSelector(QWidget):
    """Selects the profile that previews, runs and history use. Hidden if the rule has none."""

    def __init__(self, document: RuleDocument) -> None:
        super().__init__()
        self._document = document
        self._combo_box = create_combo_box("Profile")
        self._combo_box.setSizeAdjustPolicy(self._combo_box.SizeAdjustPolicy.AdjustToContents)
        self._combo_box.currentIndexChanged.connect(
            lambda: document.select_profile(self._combo_box.currentData())
        )
        self.setLayout(create_hbox(self._combo_box))
        document.changed.connect(self._update_choices)
        self._update_choices()

    def _update_choices(self) -> None:
        profiles = self._document.rule.profiles
        profile_name = self._document.profile_name
        with QSignalBlocker(self._combo_box):
            self._combo_box.clear()
            self._combo_box.addItem("No profile")
            for name in profiles:
                self._combo_box.addItem(name, name)
            self._combo_box.setCurrentIndex([None, *profiles].index(profile_name))
        overridden_fields = [
            _SETTING_LABELS.get((section, key)) or describe_field(f"{section}.{key}")
            for section, settings in profiles.get(profile_name or "", {}).items()
            for key in settings
        ]
        tooltip = "The tabs edit the settings that all profiles share."
        if overridden_fields:
            tooltip += f"\nThis profile overrides: {', '.join(overridden_fields)}."
        self._combo_box.setToolTip(escape_tooltip(tooltip))
        set_style_property(self._combo_box, "production", is_production_profile(profile_name))
        self._combo_box.setVisible(bool(profiles))


class ProfilesDialog(Dialog):
    """Adds, edits and removes profiles. Overrides that have no control here are kept."""

    def __init__(self, parent: QWidget, document: RuleDocument) -> None:
        super().__init__(parent, "Profiles", min_width=680)
        self.resize(720, 520)
        self._document = document
        self._overrides = list(document.rule.profiles.values())  # In the order of the list.
        self._initial_names: list[str | None] = list(document.rule.profiles)  # Likewise.
        self._name_list = set_accessible_name(QListWidget(), "Profiles")
        self._name_list.addItems(list(document.rule.profiles))
        self._name_edit = QLineEdit()
        self._name_edit.setToolTip("History and delta state follow the name.")
        self._name_edit.textEdited.connect(lambda text: self._name_list.currentItem().setText(text))
        self._edits = {
            setting: QLineEdit(placeholderText="As in the rule") for setting in _SETTING_LABELS
        }
        for setting, edit in self._edits.items():
            edit.textEdited.connect(partial(self._set_override, *setting))
        rows = [(label, self._edits[setting]) for setting, label in _SETTING_LABELS.items()]
        self._form_widget = wrap_layout(create_form(("Profile name", self._name_edit), *rows))
        self._remove_button = create_button("Remove", self._remove_profile)
        self._status_label = create_label(
            "Each profile has its own history and delta state. Choose one in the rule's header.",
            "muted",
            wrap=True,
        )
        buttons = create_hbox(create_button("Add", self._add_profile, "plus"), self._remove_button)
        columns = create_hbox(
            (create_vbox((self._name_list, 1), buttons), 1),
            (create_scroll_area(create_vbox(self._form_widget)), 3),
            spacing=16,
        )
        self.build_layout(
            create_vbox(columns, self._status_label),
            create_button("OK", self._apply_profiles, tone="primary"),
        )
        self._name_list.setCurrentRow(0)
        self._name_list.currentRowChanged.connect(self._show_profile)
        self._show_profile()

    def _get_names(self) -> list[str]:
        return [self._name_list.item(row).text().strip() for row in range(self._name_list.count())]

    def _show_profile(self) -> None:
        row = self._name_list.currentRow()
        has_profile = 0 <= row < len(self._overrides)
        self._form_widget.setEnabled(has_profile)
        self._remove_button.setEnabled(has_profile)
        self._name_edit.setText(self._get_names()[row] if has_profile else "")
        overrides: _Overrides = self._overrides[row] if has_profile else {}
        for (section, key), edit in self._edits.items():
            edit.setText(str(overrides.get(section, {}).get(key, "")))

    def _set_override(self, section: ProfileSection, key: str, text: str) -> None:
        row = self._name_list.currentRow()
        settings = self._overrides[row].get(section, {}) | {key: text.strip()}
        if not settings[key]:
            del settings[key]
        overrides = self._overrides[row] | {section: settings}
        self._overrides[row] = {name: values for name, values in overrides.items() if values}

    def _add_profile(self) -> None:
        names = self._get_names()
        self._overrides.append({})
        self._initial_names.append(None)
        self._name_list.addItem(next((name for name in _SUGGESTED_NAMES if name not in names), ""))
        self._name_list.setCurrentRow(len(names))
        self._name_edit.setFocus()

    def _remove_profile(self) -> None:
        row = self._name_list.currentRow()
        with QSignalBlocker(self._name_list):
            self._name_list.takeItem(row)
        del self._overrides[row]
        del self._initial_names[row]
        self._show_profile()

    def _apply_profiles(self) -> None:
        profiles = dict(zip(self._get_names(), self._overrides, strict=True))
        rule = replace(self._document.rule, profiles=profiles)
        errors = [str(issue) for issue in validate_rule(rule) if issue.field.startswith("profiles")]
        if len(profiles) < len(self._overrides):
            errors.insert(0, "Two profiles have the same name. Rename one of them.")
        if errors:
            set_label_status(self._status_label, errors[0], "bad")
            return
        profile_name = self._document.profile_name
        self._document.apply_edit(rule, "Change profiles")
        if profile_name and profile_name in self._initial_names:  # It may have been renamed.
            self._document.select_profile(list(profiles)[self._initial_names.index(profile_name)])
        self.accept()
