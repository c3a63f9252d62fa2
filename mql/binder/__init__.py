"""From a syntax tree to an operator: specs, options, scopes and the shared clauses."""
