"""An OpenAPI file: its operations, and what its references point at."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from toolloop import jsontext
from toolloop.jsontext import Json

_METHODS = ("get", "head", "post", "put", "patch", "delete", "options")
# PyYAML follows YAML 1.1, where 2024-01-01, NO and 12:30 are not text. OpenAPI has only JSON's types.
_YAML_SCALARS = {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "-?(0|[1-9][0-9]*)",
    "float": r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?",
    "merge": "<<",
}


class Unsupported(Exception):
    """Why a file or an operation gives no tool, as the end of a sentence."""


@dataclass(frozen=True)
class Operation:
    document: "Document"
    method: str
    path: str
    # The operation's own fields, with those that it inherits from its path.
    fields: Json

    @property
    def id(self) -> str:
        return str(self.fields.get("operationId") or "")

    @property
    def route(self) -> str:
        return f"{self.method} {self.path}"

    def matches(self, *patterns: str) -> bool:
        # A pattern meant for ids must not let an operation in through a word in its path.
        return any(
            label == pattern or fnmatchcase(label, pattern)
            for pattern in patterns
            for label in (self.id or self.route, *([self.route] if " /" in pattern else []))
        )


class Document:
    def __init__(self, file: Path) -> None:
        try:
            text = file.read_text("utf-8-sig")
            self.root: Json = jsontext.loads(text) if text.lstrip().startswith("{") else _read_yaml(text)
        except OSError as error:
            raise Unsupported(f"it cannot be read ({error.strerror})") from None
        except ValueError as error:
            raise Unsupported(f"it is not JSON or YAML in UTF-8 ({' '.join(str(error).split())})") from None
        version = str(self.root.get("openapi") or self.root.get("swagger")) if isinstance(self.root, dict) else ""
        if not version.startswith(("2", "3")):
            raise Unsupported("it is not an OpenAPI 2.0 or 3.x file")
        self.title = str((self.root.get("info") or {}).get("title") or file.stem)

    def operations(self, path: str) -> list[Operation]:
        item = self.follow(self.root["paths"][path])
        shared = {"servers": item.get("servers"), "path_parameters": item.get("parameters")}
        return [Operation(self, method.upper(), path, shared | item[method]) for method in _METHODS if method in item]

    def follow(self, node: Any) -> Any:
        """The node at the end of a chain of references."""
        visited = []
        while isinstance(node, dict) and "$ref" in node:
            if node["$ref"] in visited:
                raise Unsupported(f"the reference {node['$ref']} leads back to itself")
            visited.append(node["$ref"])
            node = self.target(node["$ref"])
        return node

    def target(self, reference: str) -> Any:
        if not reference.startswith("#/"):
            raise Unsupported(f"the reference {reference} points outside the file")
        try:
            return jsontext.pointed_at(self.root, reference)
        except LookupError:
            raise Unsupported(f"the reference {reference} points at nothing") from None


def _read_yaml(text: str) -> Any:
    import yaml

    class Loader(yaml.CSafeLoader):
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
            self.flatten_mapping(node)
            fields = {str(key.value): value for key, value in node.value}
            mapping = {name: self.construct_object(value, deep) for name, value in fields.items()}
            if mapping.get("type") == "string":
                mapping |= {key: self.as_written(fields[key]) for key in ("enum", "const", "default") if key in fields}
            return mapping

        def as_written(self, node: yaml.Node) -> Any:
            """An unquoted 1.10 or True that is meant as text must keep its spelling."""
            if isinstance(node, yaml.SequenceNode):
                return [self.as_written(item) for item in node.value]
            return node.value if node.tag.endswith((":bool", ":int", ":float")) else self.construct_object(node)

    Loader.yaml_implicit_resolvers = {}
    first_characters = [*"~nNtTfF<-0123456789", ""]
    for tag, pattern in _YAML_SCALARS.items():
        Loader.add_implicit_resolver(f"tag:yaml.org,2002:{tag}", re.compile(f"({pattern})$"), first_characters)
    for tag in ("timestamp", "binary"):
        Loader.add_constructor(f"tag:yaml.org,2002:{tag}", lambda loader, node: node.value)
    try:
        return yaml.load(text, Loader)
    except yaml.YAMLError as error:
        raise ValueError(error) from None
