"""Pieces of SQL that several statements share."""

from typing import Any

HEAD = "(SELECT coalesce(max(seq), 0) FROM journal WHERE thread = t.key)"
"""The seq of the last record of the thread `t`."""
ID_AND_NONCE = "id = ? AND ? IN ('', nonce)"
"""It finds a thread, but not a later one with the same id. An empty nonce matches any."""
IS_RETIRED = "EXISTS (SELECT 1 FROM meta WHERE name = 'retired')"
NEEDS_SWEEP = (
    "(EXISTS (SELECT 1 FROM spools WHERE sweep_at <= :now) "
    "OR EXISTS (SELECT 1 FROM memories WHERE expires_at <= :now))"
)
WITH_TREE = (
    "WITH RECURSIVE tree (id) AS "
    "(SELECT id FROM threads WHERE id = ? UNION SELECT t.id FROM threads t JOIN tree ON t.parent = tree.id)"
)
"""It makes `tree` the ids of a thread and of all below it."""


def all_of(conditions: dict[str, Any]) -> tuple[str, list[Any]]:
    """A clause with its values. A condition whose value is None is left out."""
    given = {clause: value for clause, value in conditions.items() if value is not None}
    return " AND ".join(given) or "TRUE", list(given.values())
