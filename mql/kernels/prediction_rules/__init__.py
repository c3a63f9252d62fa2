"""The inner loops of the search for rules that predict a column."""
