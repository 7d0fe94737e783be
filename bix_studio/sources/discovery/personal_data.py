"""Recognizes properties that probably hold personal data, by their names and example values."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from bix_studio.rules.property_path import PropertyPath

if TYPE_CHECKING:
    from bix_studio.sources.discovery.inference import DiscoveredProperty

# Each pattern is searched in a name that is split into lower-case words.
_NAME_PATTERNS = {
    "e-mail address": r"\b(e ?)?mail( address)?( \d+)?$",
    "phone number": r"\b((tele|cell)?phone|mobile|fax|tel)( (number|no))?( \d+)?$",
    "card or account number": r"\b(card (number|no)|credit card|iban|account (number|no))$",
    "national number": r"\b(ssn|nino|social security|passport|national id|tax id)( number| no)?$",
}
_VALUE_PATTERNS = {
    "e-mail address": r"[^@\s]+@[^@\s]+\.[A-Za-z]{2,}",
    "national number": r"\d{3}-\d\d-\d{4}|[A-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]",
    "phone number": r"\+\d[\d ()-]{7,20}|\(?\d{3}\)?[ -]\d{3}[ -]\d{4}",
    "card or account number": r"[2-6]\d{3}([ -]?\d{4}){2}[ -]?\d{3,4}",
}


def classify_personal_data(discovered: DiscoveredProperty) -> str | None:
    """Return the kind of personal data that a value probably holds, such as "phone number"."""
    if discovered.children or discovered.type not in ("text", "integer"):
        return None
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", discovered.path[-1].name)
    name = " ".join(words).lower()
    for kind, pattern in _NAME_PATTERNS.items():
        if re.search(pattern, name):
            return kind
    for kind, pattern in _VALUE_PATTERNS.items():
        examples = [text for text in discovered.examples if re.fullmatch(pattern, text)]
        if kind == "card or account number":
            examples = list(filter(_has_valid_check_digit, examples))
        if examples:
            return kind
    return None


def find_personal_data(leaves: Iterable[DiscoveredProperty]) -> list[PropertyPath]:
    """Return the paths of those `leaves` that probably hold personal data."""
    return [leaf.path for leaf in leaves if classify_personal_data(leaf)]


def _has_valid_check_digit(text: str) -> bool:
    """Apply the Luhn algorithm, which card numbers satisfy."""
    digits = [int(character) for character in reversed(text) if character.isdigit()]
    doubled_sum = sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return (sum(digits[::2]) + doubled_sum) % 10 == 0
