"""From values to weights, and from weights to rows."""
