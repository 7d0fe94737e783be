"""The output directory of a rule that is created in the GUI."""

import copy
from dataclasses import replace
from pathlib import PurePosixPath

from bix_studio.rules.edits import set_field
from bix_studio.rules.loader import RULE_FILE_SUFFIX
from bix_studio.rules.model import FileSpecification, Rule


def assign_own_directory(rule: Rule) -> Rule:
    """Make `rule` write to `out/NAME`, where NAME is its file's, under every profile."""
    name = rule.file.name.removesuffix(RULE_FILE_SUFFIX)
    directory = PurePosixPath(FileSpecification().directory, name)
    profiles = copy.deepcopy(rule.profiles)
    for sections in profiles.values():
        sections.get("file_specification", {}).pop("directory", None)
    return set_field(
        replace(rule, profiles=profiles), "file_specification.directory", str(directory)
    )
