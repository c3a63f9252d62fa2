"""The statements, a family to a module or folder. Families never import each other."""
