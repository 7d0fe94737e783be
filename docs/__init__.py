"""The manual; installed as ``bix_studio.docs`` for the window's Help."""
