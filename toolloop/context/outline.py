"""As much of a JSON Schema as fits in a size. It allows all that the whole schema does."""

from collections import deque
from typing import Any

import msgspec

from toolloop import jsontext, schemas
from toolloop.jsontext import Json

_DEPTH = 8
_ENUM_BYTES = 400
_DESCRIPTION_CHARS = 160


def size(value: Any) -> int:
    return len(msgspec.json.encode(value))


def outline(schema: Json, room: int) -> Json:
    """Fields are taken level by level, the required ones first. Descriptions get the room that is left."""
    return _Outline(schema, room).written()


class _Outline:
    def __init__(self, root: Json, room: int) -> None:
        self._root, self._left, self._for_descriptions = root, room, room // 4
        # A node, its copy, and the references that lead to it, one for each level.
        self._pending: deque[tuple[Json, Json, tuple[str, ...]]] = deque()

    def written(self) -> Json:
        top: Json = {"type": "object", "properties": {}}
        self._left -= size(top)
        self._pending.append((self._followed(self._root), top, ("#",)))
        described = []
        while self._pending:
            node, copy, path = self._pending.popleft()
            if node.get("description"):
                described.append((copy, jsontext.clip(str(node["description"]), _DESCRIPTION_CHARS)))
            is_recursive = path[-1] and path[-1] in path[:-1]
            if len(path) <= _DEPTH and not is_recursive:
                self._fill(node, copy, path)
        for copy, description in described:
            if (cost := size({"description": description})) <= self._left:
                copy["description"], self._left = description, self._left - cost
        return top

    def _fill(self, node: Json, copy: Json, path: tuple[str, ...]) -> None:
        required, properties = node.get("required", ()), node.get("properties", {})
        for name in sorted(properties, key=lambda name: name not in required):
            label = size({name: 0}) + size({"required": [name]}) * (name in required)
            if not (added := self._add([properties[name]], label, path)):
                break
            copy.setdefault("properties", {})[name] = added[0]
            if name in required:
                copy.setdefault("required", []).append(name)
        is_list = isinstance(node.get("items"), dict) and "prefixItems" not in node
        if is_list and (added := self._add([node["items"]], size("items"), path)):
            copy["items"] = added[0]
        # Options that are cut may overlap, which oneOf would refuse.
        for keyword, options in (("anyOf", node.get("anyOf") or node.get("oneOf")), ("allOf", node.get("allOf"))):
            if options and (added := self._add(options, size({keyword: []}), path)):
                copy[keyword] = added

    def _add(self, nodes: list[Any], label: int, path: tuple[str, ...]) -> list[Json]:
        """Copies of all these nodes without their children, or of none."""
        targets = [self._followed(node) for node in nodes]
        copies = [_bare(target) for target in targets]
        if (cost := label + size(copies)) > self._left - self._for_descriptions:
            return []
        self._left -= cost
        for node, target, copy in zip(nodes, targets, copies, strict=True):
            self._pending.append((target, copy, (*path, node.get("$ref", "") if target else "")))
        return copies

    def _followed(self, node: Any) -> Json:
        for _ in range(_DEPTH):
            if not isinstance(node, dict) or "$ref" not in node:
                break
            target = schemas.resolve(node["$ref"], self._root)
            beside = {keyword: value for keyword, value in node.items() if keyword != "$ref"}
            node = target | beside if isinstance(target, dict) else beside
        return node if isinstance(node, dict) else {}


def _bare(node: Json) -> Json:
    kept = {keyword: node[keyword] for keyword in ("type", "format", "enum", "const") if keyword in node}
    if size(kept) > _ENUM_BYTES:
        kept = {keyword: kept[keyword] for keyword in ("type", "format") if keyword in kept}
    return schemas.portable(kept | ({"properties": {}} if "properties" in node else {}))
