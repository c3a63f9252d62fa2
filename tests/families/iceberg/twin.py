"""Iceberg cubes by grouping every set in full."""


def cells(rows, weights, sets, least_rows, least_weight):
    """Each qualifying group, as the number of its set and the numbers of its rows."""
    found = []
    for number, keys in enumerate(sets):
        groups = {}
        for at, row in enumerate(rows):
            groups.setdefault(tuple(row[key] for key in keys), []).append(at)
        for members in groups.values():
            if len(members) >= least_rows and sum(weights[at] for at in members) >= least_weight:
                found.append((number, members))
    return sorted(found)
