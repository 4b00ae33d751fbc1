"""Rows as skvalue's own models see them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from skvalue._typing import Matrix
from skvalue.data.features import FeatureEncoder, fingerprints, linear_view, stack


@dataclass(frozen=True, eq=False)
class Encoding:
    """Encoded rows, with the encoder that gives the same view of new ones."""

    encoder: FeatureEncoder
    features: Matrix  # dense or CSR
    embedding: np.ndarray  # dense, and of bounded width
    hashes: np.ndarray  # equal for equal rows

    @classmethod
    def of(cls, *tables: Matrix | pd.DataFrame) -> Self:
        """Learn the scales of the first table, and encode all."""
        encoder = FeatureEncoder(tables[0])
        features = stack([encoder.transform(table) for table in tables])
        return cls(encoder, features, encoder.learn_basis(features).embed(features), fingerprints(features))

    @property
    def linear_features(self) -> Matrix:
        """What the built-in predictor reads."""
        return linear_view(self.features, self.embedding)
