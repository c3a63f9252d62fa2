"""MINE RANGES: the least and the greatest value of each column. The smallest whole family, to copy for a new one.

To add it, put this folder in mql/families/ and ranges.lark in grammar/, and name it in mql/families/__init__.py.
"""
