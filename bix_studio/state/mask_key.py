"""The secret of keyed hashes for rules without `mask_key_env`, stored in the system keyring."""

import secrets

lazy import keyring

from bix_studio.errors import BixError
from bix_studio.messages import Message, name_setting
from bix_studio.state.keyring_errors import get_keyring_error_types

# A service of its own, so that no saved connection's name can collide with the entry.
_SERVICE_NAME = "BIX Studio masking"
_ENTRY_NAME = "mask key"


def load_mask_secret() -> str | None:
    """Return the secret, or None if the keyring has none or cannot be used."""
    try:
        return keyring.get_password(_SERVICE_NAME, _ENTRY_NAME)
    except get_keyring_error_types():
        return None


def ensure_mask_secret() -> None:
    """Store a random secret unless there is one. An existing secret is never replaced."""
    try:
        if not keyring.get_password(_SERVICE_NAME, _ENTRY_NAME):
            keyring.set_password(_SERVICE_NAME, _ENTRY_NAME, secrets.token_hex())
    except get_keyring_error_types() as error:
        raise BixError(
            f"The system keyring cannot store the mask key ({type(error).__name__}).",
            Message(
                t"Put a secret in an environment variable, and set"
                t" {name_setting('definition.mask_key_env')} to its name."
            ),
        ) from None
