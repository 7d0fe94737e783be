"""Files that ship with the product; installed as ``bix_studio.resources``."""
