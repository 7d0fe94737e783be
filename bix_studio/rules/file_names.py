"""Expansion of BIX's file name wildcards to names that are valid on every operating system."""

import re
from dataclasses import dataclass
from zlib import crc32

WILDCARDS = {
    "%n": "the table name",
    "%i": "the run identifier",
    "%s": "the run's sequence number",
    "%c": "the class",
    "%r": "the rule name",
    "%d": "the run's date in UTC, as 20250305",
    "%t": "the run's date and time in UTC, as 20250305T141500",
    "%%": "a percent sign",
}
MAX_NAME_BYTES = 150  # File systems allow 255; the rest is reserved for suffixes.

_UNSAFE_CHARACTER_PATTERN = re.compile(r'[\x00-\x1f\x7f<>:"/\\|?*\ud800-\udfff]|^[. ]|[. ]$')
_WINDOWS_DEVICE_PATTERN = re.compile(r"(CON|PRN|AUX|NUL|COM\d|LPT\d) *(\.|$)", re.IGNORECASE)


@dataclass(frozen=True)
class RunMetadata:
    """The values that identify one run in its rows and file names."""

    run_id: str
    start_time: str  # pxExtractDateTime, such as 2025-03-05T14:15:00.250Z
    sequence: int


def find_unknown_wildcards(pattern: str) -> list[str]:
    """Return the `%` sequences in `pattern` that are not in WILDCARDS."""
    return [token for token in re.findall("%.?", pattern, re.DOTALL) if token not in WILDCARDS]


def expand_file_name(
    pattern: str, *, table_name: str, rule_name: str, class_name: str, run_metadata: RunMetadata
) -> str:
    """Return the sanitized relative path for `pattern`, without an extension.

    Only a slash in `pattern` itself separates directories, and none in a wildcard's value.
    """
    compact_time = re.sub("[-:]", "", run_metadata.start_time)
    values = {
        "%n": table_name,
        "%i": run_metadata.run_id,
        "%s": str(run_metadata.sequence),
        "%c": class_name,
        "%r": rule_name,
        "%d": compact_time[: len("YYYYMMDD")],
        "%t": compact_time[: len("YYYYMMDDThhmmss")],
        "%%": "%",
    }
    return "/".join(
        sanitize_file_name(re.sub("%.", lambda match: values[match[0]], component))
        for component in pattern.split("/")
    )


def flatten_pattern(pattern: str) -> str:
    """Return the last component of `pattern`, followed by the wildcards of its directories."""
    directory, _, name = pattern.rpartition("/")
    for wildcard in re.findall("%.", directory):
        if wildcard != "%%" and wildcard not in re.findall("%.", name):
            name += f"_{wildcard}"
    return name


def is_contained_name(name: str) -> bool:
    """Return whether `name` is a relative path that stays in its directory on every system."""
    return not re.search(r"[\\:]", name) and {"", ".", ".."}.isdisjoint(name.split("/"))


def sanitize_file_name(text: str) -> str:
    """Return `text` as a portable file name that cannot refer to another directory."""
    name = _UNSAFE_CHARACTER_PATTERN.sub("_", text)
    if not name or _WINDOWS_DEVICE_PATTERN.match(name):
        name = f"_{name}"
    return truncate_with_hash(name, MAX_NAME_BYTES)


def truncate_with_hash(name: str, max_bytes: int) -> str:
    """Truncate `name` to `max_bytes` of UTF-8, ending in a stable hash of the full name."""
    encoded_name = name.encode()
    if len(encoded_name) <= max_bytes:
        return name
    suffix = f"_{crc32(encoded_name):08x}"
    return encoded_name[: max_bytes - len(suffix)].decode(errors="ignore") + suffix
