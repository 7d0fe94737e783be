"""The paths to decode, as a tree."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from bix_studio.rules.property_path import GROUP, LIST, PropertyPath
from bix_studio.transform.decoding.clipboard_xml import XmlProjection


class Projection:
    """What is decoded at and below `path`. For a list or group, it describes each row."""

    def __init__(
        self,
        path: PropertyPath,
        selected_paths: Iterable[PropertyPath],
        json_paths: Collection[PropertyPath],
    ) -> None:
        """`selected_paths` start with `path`. At `json_paths` a page or list is a value too."""
        branches: dict[PropertyPath, list[PropertyPath]] = defaultdict(list)
        for selected_path in selected_paths:
            branches[selected_path[: len(path) + 1]].append(selected_path)
        self.path = path
        self.mode = path[-1].mode if path else ""
        self.is_selected = bool(branches.pop(path, None))
        self.is_json = path in json_paths
        self.is_page = bool(branches) or not path
        members = [Projection(prefix, paths, json_paths) for prefix, paths in branches.items()]
        # A reject reports the first issue in this order.
        self.members = sorted(members, key=lambda member: not member.is_scalar)

    @property
    def is_scalar(self) -> bool:
        """Whether it is a single value that cannot be a page or list."""
        return not (self.is_page or self.mode or self.is_json)

    def create_xml_projection(self) -> XmlProjection:
        """Return the names that the XML parser has to read."""
        projection = XmlProjection(
            is_list=self.mode == LIST, is_scalar=not (self.is_page or self.is_json)
        )
        if not self.is_selected:
            projection.members = {}
            for member in self.members:
                name = member.path[-1].name
                is_repeated = name in projection.members
                projection.members[name] = (
                    XmlProjection() if is_repeated else member.create_xml_projection()
                )
        return XmlProjection(rows=projection) if self.mode == GROUP else projection
