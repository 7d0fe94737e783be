"""Selection and duplication of rule files."""

import os
import uuid
from dataclasses import replace
from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QWidget
lazy from platformdirs import user_documents_path

from bix_studio.rules.loader import RULE_FILE_SUFFIX, read_rule_text
from bix_studio.rules.model import Rule
from bix_studio.rules.output_directory import assign_own_directory
from bix_studio.rules.writer import save_rule
from bix_studio.state.database import get_state_directory
lazy from bix_studio.engine.design.rule_generation import relocate_rule

_RULE_FILE_FILTER = f"Rules (*{RULE_FILE_SUFFIX});;All files (*)"


def get_default_rules_directory() -> Path:
    """Return the directory in which new rules are saved unless the user selects another."""
    documents_directory = user_documents_path()
    if os.environ.get("BIX_STUDIO_HOME") or not documents_directory.is_dir():
        return get_state_directory("rules")
    return documents_directory / "BIX Studio"


def select_rule_files(parent: QWidget, current_rule: Rule | None) -> list[Path]:
    """Ask for the rule files to open, starting in the directory of `current_rule`."""
    directory = current_rule.file.parent if current_rule else get_default_rules_directory()
    file_names, _ = QFileDialog.getOpenFileNames(
        parent, "Open Rule", str(directory), _RULE_FILE_FILTER
    )
    return [Path(file_name) for file_name in file_names]


def select_copy_file(parent: QWidget, rule: Rule) -> Path | None:
    """Ask for the file of a copy of `rule`. Return None if the dialog is cancelled."""
    stem = rule.file.name.removesuffix(RULE_FILE_SUFFIX)
    default_file = rule.file.with_name(f"{stem} copy{RULE_FILE_SUFFIX}")
    file_name, _ = QFileDialog.getSaveFileName(
        parent, "Duplicate Rule", str(default_file), _RULE_FILE_FILTER
    )
    if not file_name:
        return None
    return Path(file_name.removesuffix(RULE_FILE_SUFFIX) + RULE_FILE_SUFFIX).resolve()


def save_rule_copy(rule: Rule, file: Path) -> None:
    """Save `rule` to `file` with a new ID and its own output directory."""
    copy = replace(relocate_rule(rule, file), name=f"{rule.name} copy", id=uuid.uuid4().hex)
    copy = assign_own_directory(copy)
    save_rule(copy, read_rule_text(rule.file) if rule.file.exists() else "")
