"""Rows as skvalue's own models see them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from skvalue._typing import Matrix
from skvalue.data.copies import near_copies
from skvalue.data.features import FeatureEncoder, fingerprints, linear_view, stack
from skvalue.data.rows import take


@dataclass(frozen=True, eq=False)
class Encoding:
    """Encoded rows, with the encoder that gives the same view of new ones."""

    encoder: FeatureEncoder
    features: Matrix  # dense or CSR
    embedding: np.ndarray  # dense, and of bounded width
    hashes: np.ndarray  # equal for equal rows

    @classmethod
    def of(cls, tables: list[Matrix | pd.DataFrame], used: np.ndarray) -> Self:
        """Learn the scales of the ``used`` rows of the first table, and encode all."""
        first = tables[0] if used.all() else take(tables[0], np.flatnonzero(used))
        encoder = FeatureEncoder(first, by_rarity=len(tables) == 1)  # what is rare in X may be common in X_val
        features = stack([encoder.transform(table) for table in tables])
        encoder.learn_basis(features if used.all() else features[np.flatnonzero(used)])
        hashes = fingerprints(features)
        if not used.all():  # whatever the others hold can then move nothing
            features = sparse.diags_array(np.r_[used, np.ones(len(hashes) - len(used))].astype(np.float32)) @ features
        return cls(encoder, features, encoder.embed(features), hashes)

    def families(self, rows: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
        """Give copies among these rows one number, be they exact, jittered, or apart only by a row number."""
        points, taken = self.embedding, slice(None) if len(rows) == len(self.hashes) else rows
        if len(naming := self.encoder.naming):
            is_kept = ~np.isin(np.arange(self.features.shape[1]), naming)
            points = self.encoder.embed(self.features @ sparse.diags_array(is_kept.astype(np.float32)))
        families = len(self.hashes) + np.arange(len(self.hashes))
        families[taken] = near_copies(points[taken], self.hashes[taken], None if classes is None else classes[taken])
        return np.asarray(pd.factorize(families)[0])

    @property
    def linear_features(self) -> Matrix:
        """What the built-in predictor reads."""
        return linear_view(self.features, self.embedding)
