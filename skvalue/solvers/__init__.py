"""Linear models, solved for many weightings of the same rows at once."""
