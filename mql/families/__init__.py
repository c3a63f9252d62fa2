"""One folder for each kind of mining. Families never import each other.

A family's `spec.py` has `SPECS`, its statements. Its `charts.py`, if it has one, has `KINDS`, its kinds of result.
"""

# In the order of help and of the workbench's forms.
FAMILIES = (
    "associations",
    "sequences",
    "trees",
    "prediction_rules",
    "classifiers",
    "screening",
    "clusters",
    "similarity",
    "networks",
    "iceberg",
)
