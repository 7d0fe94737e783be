"""The Apprise URLs that the GUI stores in the system keyring, since they contain secrets."""

import uuid

lazy import keyring

from bix_studio.errors import BixError
from bix_studio.state.keyring_errors import get_keyring_error_types

_SERVICE_NAME = "BIX Studio alerts"


def load_alert_url(entry_name: str) -> str | None:
    """Return the URL, or None if the keyring has none or cannot be used."""
    try:
        return keyring.get_password(_SERVICE_NAME, entry_name)
    except get_keyring_error_types():
        return None


def save_alert_url(url: str) -> str:
    """Store `url` in a new entry, since a copy of the rule may use the old one. Return its name."""
    entry_name = uuid.uuid4().hex
    try:
        keyring.set_password(_SERVICE_NAME, entry_name, url)
    except get_keyring_error_types() as error:
        raise BixError(
            f"The system keyring cannot store the alert URL ({type(error).__name__}).",
            "Put the URL in an environment variable, and enter that variable's name.",
        ) from None
    return entry_name
