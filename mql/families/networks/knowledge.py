"""REQUIRE, FORBID and EDGES: what the user knows of the structure."""

from collections.abc import Sequence

from mql.binder.options import Options
from mql.errors import Error
from mql.families.networks.variables import check_acyclic, place_of
from mql.kernels.networks.graphs import structure_of
from mql.kernels.networks.model import MOST_PARENTS, Edge, Knowledge


def check_options(options: Options) -> None:
    for name in ("REQUIRE", "FORBID", "MAXPARENTS"):
        if name in options.spans and "EDGES" in options.spans:
            hint = "leave it out, or write REQUIRE for EDGES to learn further edges"
            raise Error(f"EDGES fixes the structure, so {name} has nothing to do", hint, options.spans[name])


def read_knowledge(options: Options, names: Sequence[str]) -> Knowledge:
    def edges(option: str) -> frozenset[Edge]:
        return frozenset(
            (place_of(parent, names, options.spans[option]), place_of(child, names, options.spans[option]))
            for parent, child in options[option]
        )

    option, most = ("EDGES", MOST_PARENTS) if "EDGES" in options.spans else ("REQUIRE", options["MAXPARENTS"])
    required, forbidden, span = edges(option), edges("FORBID"), options.spans.get(option)
    for parent, child in sorted(required & forbidden):
        raise Error(f"{names[parent]} -> {names[child]} is both required and forbidden", "keep one", span)
    parents = structure_of(required, len(names))
    check_acyclic(parents, names, span)
    for name, family in zip(names, parents, strict=True):
        if len(family) > most:
            hint = "give it fewer" if len(family) > MOST_PARENTS else f"add MAXPARENTS {len(family)}"
            raise Error(f"{option} gives {name} more parents than the {most} that it may have", hint, span)
    return Knowledge(most, required, forbidden)


def narrowed(knowledge: Knowledge, names: Sequence[str], present: Sequence[str]) -> Knowledge:
    """The knowledge in a partition, whose baskets may lack some of the items."""
    places = {names.index(name): at for at, name in enumerate(present)}
    required, forbidden = (
        frozenset((places[parent], places[child]) for parent, child in edges if parent in places and child in places)
        for edges in (knowledge.required, knowledge.forbidden)
    )
    return Knowledge(knowledge.most_parents, required, forbidden)
