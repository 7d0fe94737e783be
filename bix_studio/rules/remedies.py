"""Remedies for errors and rejects, and the GUI's wording of a message's references."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from bix_studio.messages import Reference, capitalize_after, get_message_parts
from bix_studio.rules.run_options import OPTION_SPECS
from bix_studio.rules.setting_labels import SECTION_LABELS, describe_field, get_setting_label


class RemedyAction(Enum):
    """What a remedy does with its `field` and `value`."""

    SHOW_SETTING = auto()  # Focus the control of the rule's `field`.
    SET_SETTING = auto()  # Set the rule's `field` to `value`, as an undo step.
    EDIT_RULE = auto()  # Apply the function `value` to the current rule, as an undo step.
    SHOW_RUN_OPTION = auto()  # Focus the run option `field` in the Run with Options dialog.
    RUN_WITH_FLAG = auto()  # Run with the boolean run option `field`.
    SHOW_SCRIPT = auto()  # Show the script `field` in the DDL panel.
    ADD_CONNECTION = auto()


@dataclass(frozen=True)
class Remedy:
    """An action that resolves a problem, with the text of its button."""

    label: str
    action: RemedyAction
    field: str = ""
    value: object = None


class RewordedMessage(NamedTuple):
    """A message in the GUI's terms, and the remedies of its references."""

    text: str
    remedies: tuple[Remedy, ...]


_SCRIPT_LABELS = {"alter": "Review Target Changes", "create": "Show CREATE Script"}
_OPTION_NAMES = {spec.names[0]: name for name, spec in OPTION_SPECS.items()}
# Options that only repeat the run on a larger scale, so that one click may apply them.
_RUN_LABELS = {"full_load": "Run Full Load", "reconcile": "Run and Reconcile"}


def reword_message(message: str) -> RewordedMessage:
    """Render the references of a `Message` for the GUI. Its other text is never changed."""
    text = ""
    remedies: dict[Remedy | None, None] = {}
    for part in get_message_parts(message):
        if isinstance(part, str):
            text += part
        else:
            gui_text, remedy = _render_reference(part)
            text += gui_text if part.kind == "field" else capitalize_after(text, gui_text)
            remedies[remedy] = None
    return RewordedMessage(text, tuple(filter(None, remedies)))


def create_setting_remedy(field: str) -> Remedy:
    """Return the remedy that focuses the control of `field`."""
    return Remedy(f"Edit {describe_field(field)}", RemedyAction.SHOW_SETTING, field)


def _render_reference(reference: Reference) -> tuple[str, Remedy | None]:
    target = reference.target
    match reference.kind:
        case "field" if target.partition(".")[0] in SECTION_LABELS:
            return describe_field(target), create_setting_remedy(target)
        case "field" if target.startswith("profiles."):
            _, profile_name, *names = target.split(".")
            labels = [
                f"Profile {profile_name}",
                describe_field(".".join(names)).lower() if names else "",
            ]
            return ", ".join(filter(None, labels)), None
        case "field":  # The name of a table, a property path or a top-level setting.
            return target, None
        case "setting":
            remedy = create_setting_remedy(target) if "." in target else None
            return _quote_label(target), remedy
        case "change":
            return _render_change(target, reference.value)
        case "option":
            return _render_option(_OPTION_NAMES[target])
        case "script":
            remedy = Remedy(_SCRIPT_LABELS[target], RemedyAction.SHOW_SCRIPT, target)
            return reference.gui_text, remedy
        case "connection":
            return reference.gui_text, Remedy("Add Connection…", RemedyAction.ADD_CONNECTION)
        case "wording":
            return reference.gui_text, None


def _quote_label(field: str) -> str:
    return f"“{get_setting_label(field.rpartition('.')[2])}”"


def _render_change(field: str, value: object) -> tuple[str, Remedy | None]:
    label = _quote_label(field)
    if isinstance(value, bool):
        state = "on" if value else "off"
        text = f"turn {state} {label}"
        button_text = f"Turn {state.title()} {label}"
    else:
        text = f"set {label} to “{value}”"
        button_text = f"Set {label} to “{value}”"
    remedy = Remedy(button_text, RemedyAction.SET_SETTING, field, value)
    return text, remedy if "." in field else None


def _render_option(name: str) -> tuple[str, Remedy]:
    label = f"“{OPTION_SPECS[name].label}”"
    if name in _RUN_LABELS:
        return label, Remedy(_RUN_LABELS[name], RemedyAction.RUN_WITH_FLAG, name)
    return label, Remedy("Run with Options…", RemedyAction.SHOW_RUN_OPTION, name)
