"""A tool whose argument is a recursive union, the kind of schema that is costly to find a fault in."""

from typing import Literal, TypedDict

from toolloop import tool

type Tree = int | Sum | Product | Least | Most


class Sum(TypedDict):
    kind: Literal["sum"]
    of: Tree


class Product(TypedDict):
    kind: Literal["product"]
    of: Tree


class Least(TypedDict):
    kind: Literal["least"]
    of: Tree


class Most(TypedDict):
    kind: Literal["most"]
    of: Tree


@tool(needs="BENCH_TREES")
def weigh_tree(tree: Tree) -> int:
    """Weigh a tree."""
    return len(str(tree))
