"""The shapes of picture. Each gives itself as Vega-Lite and as lines for a terminal, and knows nothing of mining."""
