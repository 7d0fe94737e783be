"""Which paths occurred in a batch's documents, for detecting changes of the schema."""

from collections import Counter
from dataclasses import dataclass, field

from bix_studio.rules.property_path import PropertyPath


@dataclass
class PathUsage:
    """Counts of member names. A member whose value is null counts as an occurrence.

    Attributes:
        selected_counts: Those of each decoded path, and of each page and list on those paths.
        unselected_counts: Those of the other members of the pages that are on a decoded path. The
            last segment of such a path has no mode, and paths below it are not reported.
    """

    selected_counts: Counter[PropertyPath] = field(default_factory=Counter)
    unselected_counts: Counter[PropertyPath] = field(default_factory=Counter)
