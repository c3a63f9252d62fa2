"""Results as pictures: a result becomes a figure, and a figure becomes Vega-Lite or lines of text."""
