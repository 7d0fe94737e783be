"""Choice lists that several forms share."""

from functools import cache
from importlib.resources import files
from typing import get_args

from bix_studio.rules.model import ValueType
from bix_studio.rules.output_formats import OUTPUT_FORMATS

FORMAT_LABELS = {name: spec.label for name, spec in OUTPUT_FORMATS.items()}
ENCODINGS = ("utf-8", "cp1252", "iso-8859-1", "utf-16", "shift_jis")
TYPE_LABELS: dict[ValueType, str] = {
    **{name: name.title() for name in get_args(ValueType)},
    "boolean": "TrueFalse",
    "datetime": "DateTime",
    "time": "TimeOfDay",
    "json": "JSON text",
}


@cache
def list_time_zones() -> list[str]:
    """Return UTC and the IANA Area/Location time zone names."""
    names = files("tzdata").joinpath("zones").read_text(encoding="utf-8").split()
    return ["UTC", *sorted(name for name in names if "/" in name and not name.startswith("Etc"))]
