"""The exceptions by which the system keyring reports that it cannot be used."""

lazy import keyring.backends.Windows as windows_backend
lazy from keyring.errors import KeyringError


def get_keyring_error_types() -> tuple[type[Exception], ...]:
    """Return KeyringError and, on Windows, the Win32 error that the backend does not wrap."""
    if pywintypes := getattr(windows_backend, "pywintypes", None):
        return KeyringError, pywintypes.error
    return (KeyringError,)
