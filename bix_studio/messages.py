"""Messages that refer to settings, options and commands as data, not only as text.

A `Message` is a string in the wording of the command line. The GUI renders its references as the
labels of controls instead, and offers a button for each (see `rules.remedies`).
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from string.templatelib import Interpolation, Template, convert
from typing import Literal, Self

type ReferenceKind = Literal[
    "field", "setting", "change", "option", "script", "connection", "wording"
]


@dataclass(frozen=True)
class Reference:
    """A part of a message that the GUI words differently. The run history stores its fields."""

    text: str  # The wording of the command line.
    gui_text: str = ""  # Unless it is derived from `kind` and `target`.
    kind: ReferenceKind = "wording"
    target: str = ""  # A rule's field, the name of an option or the name of a DDL script.
    value: str | bool | None = None  # The new value of a "change".


type MessagePart = str | Reference


class Message(str):
    """Text that keeps its `parts`. Any other string operation returns plain text.

    Interpolated references, messages and exceptions are kept, so messages can be nested:
    `Message(t"Cannot read {file}: {error}")`.
    """

    __slots__ = ("parts",)
    parts: tuple[MessagePart, ...]

    def __new__(cls, content: Template | Iterable[MessagePart]) -> Self:
        """Create a message from a template, or from the parts of another message."""
        parts = tuple(_iter_parts(content))
        text = ""
        for part in parts:
            if isinstance(part, str):
                text += part
            else:
                text += capitalize_after(text, part.text) if part.kind == "change" else part.text
        message = super().__new__(cls, text)
        message.parts = parts
        return message

    def __str__(self) -> str:
        return self

    def __reduce__(self) -> tuple[type[Self], tuple[tuple[MessagePart, ...]]]:
        return type(self), (self.parts,)


def get_message_parts(text: str) -> tuple[MessagePart, ...]:
    """Return the parts of a `Message`, or else `text` as the only part."""
    return text.parts if isinstance(text, Message) else (text,)


def to_plain_text(text: str) -> str:
    """Return `text` as an exact `str`, which serializers require."""
    return str.__str__(text)


def join_messages(texts: Iterable[str], separator: str = " ") -> str:
    """Join the `texts` that are not empty, keeping their references."""
    parts = [part for text in texts if text for part in (separator, *get_message_parts(text))][1:]
    message = Message(parts)
    return to_plain_text(message) if all(isinstance(part, str) for part in parts) else message


def capitalize_after(preceding_text: str, text: str) -> str:
    """Return `text`, with its first letter in upper case if it starts a sentence."""
    starts_sentence = re.search(r"(^|\. |\n)\Z", preceding_text) is not None
    return text[:1].upper() + text[1:] if starts_sentence else text


def name_setting(field: str, *, with_section: bool = False) -> Reference:
    """Refer to `field`, such as `source.table`, or to a key of a list's item, such as `type`."""
    section, _, key = field.rpartition(".")
    text = f"{key} in [{section}]" if with_section else key
    return Reference(text, kind="setting", target=field)


def suggest_change(field: str, value: str | bool) -> Reference:
    """Tell the user to set `field` to `value`, as in "set overwrite = true"."""
    text = f"set {field.rpartition('.')[2]} = {json.dumps(value, ensure_ascii=False)}"
    return Reference(text, kind="change", target=field, value=value)


def name_option(name: str) -> Reference:
    """Refer to the option `name` of `bix run`, such as `--full-load`."""
    return Reference(name, kind="option", target=name)


def name_source_option(name: str) -> Reference:
    """Refer to the option `name` of `bix new`, which sets the source setting of that name."""
    field = f"source.{name.removeprefix('--').replace('-', '_')}"
    return Reference(name, kind="setting", target=field)


def name_script(script_name: Literal["create", "alter"], text: str) -> Reference:
    """Refer to a script of `bix ddl`, which the command line calls `text`."""
    return Reference(text, f"the {script_name.upper()} script", "script", script_name)


def _iter_parts(content: Template | Iterable[MessagePart]) -> Iterator[MessagePart]:
    for item in content:
        if not isinstance(item, Interpolation):
            yield item
        elif isinstance(item.value, Reference):
            yield item.value
        elif item.conversion or item.format_spec:
            yield format(convert(item.value, item.conversion), item.format_spec)
        else:
            yield from get_message_parts(str(item.value))
