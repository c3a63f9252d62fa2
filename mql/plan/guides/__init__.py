"""A guide to each statement. They lie apart from the families, some of which take seconds to import."""

from collections.abc import Collection

from mql.plan.guides import learning, patterns, tables
from mql.plan.guides.guide import Guide

GUIDES = (*patterns.GUIDES, *learning.GUIDES, *tables.GUIDES)


def guide_to(rule: str, clauses: Collection[str] = ()) -> Guide | None:
    fitting = [guide for guide in GUIDES if guide.rule == rule and guide.decided_by in ("", *clauses)]
    return max(fitting, key=lambda guide: bool(guide.decided_by), default=None)
