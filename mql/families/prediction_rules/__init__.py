"""MINE RULES PREDICTING: classification and regression rules, and the models that they make."""
