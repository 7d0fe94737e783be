"""The page that is shown while no rule is open."""

from collections.abc import Callable

from PySide6.QtWidgets import QWidget

from bix_studio.ui.widgets.builders import (
    create_button,
    create_hbox,
    create_label,
    create_vbox,
    wrap_layout,
)


def create_welcome_page(
    *,
    show_new_rule_wizard: Callable[[], object],
    show_open_dialog: Callable[[], object],
    open_sample: Callable[[], object],
) -> QWidget:
    """Return the page, with one button for each callback."""
    title = create_label("Extract nested cases to linked tables", "title")
    instruction = create_label(
        "Drop a JSON, XML, CSV, XLSX or SQLite file here, or start from a connection.", "muted"
    )
    buttons = (
        create_button("New Rule", show_new_rule_wizard, "plus", "primary"),
        create_button("Open a Rule…", show_open_dialog),
        create_button("Open the Sample", open_sample),
    )
    layout = create_vbox(
        None,
        create_hbox(None, title, None),
        create_hbox(None, instruction, None),
        create_hbox(None, *buttons, None),
        None,
        spacing=14,
    )
    return wrap_layout(layout)
