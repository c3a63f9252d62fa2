"""The only importer of pyspark, which is loaded when a statement first needs it."""
