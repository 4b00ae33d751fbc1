"""Handing rows, labels and weights to any estimator or net. What a fitted model keeps of these needs no torch."""
