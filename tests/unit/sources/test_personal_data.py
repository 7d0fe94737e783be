import pytest

from bix_studio.rules.property_path import make_root_path
from bix_studio.sources.discovery.inference import DiscoveredProperty
from bix_studio.sources.discovery.personal_data import classify_personal_data


@pytest.mark.parametrize(
    ("name", "example", "expected"),
    [
        ("pyEmail1", "", "e-mail address"),
        ("contact", "ann@example.org", "e-mail address"),
        ("home_phone_number", "", "phone number"),
        ("value", "555-810-7203", "phone number"),
        ("SSN", "", "national number"),
        ("value", "999-94-5397", "national number"),
        ("value", "4111 1111 1111 1111", "card or account number"),
        ("value", "4111 1111 1111 1112", None),
        ("Hotel", "2025-01-31", None),
        ("EmailStatus", "sent", None),
    ],
)
def test_classify_personal_data_uses_name_or_example(name, example, expected):
    discovered = DiscoveredProperty(make_root_path(name), examples=(example,))

    assert classify_personal_data(discovered) == expected
