"""Rows that stay where they are until a batch of them is needed: a torch Dataset, a dict of inputs, or images."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, cached_property
from typing import TypeAlias, overload

import numpy as np

from skvalue._sklearn import num_samples
from skvalue._typing import Column, Table, is_dict

WIDTH = 256  # of a sketch, which holds a row of no more numbers exactly

Item: TypeAlias = object  # one row's input: an array, a dict or a list of those, or whatever a collate function takes


def _descends_from(X: object, *names: str) -> bool:
    """Tell a class of torch or skorch without importing either."""
    return any(c.__name__ in names and c.__module__.startswith(("torch.", "skorch.")) for c in type(X).__mro__)


def is_dataset(X: object) -> bool:
    return _descends_from(X, "Dataset", "SliceDataset")


def is_records(X: object) -> bool:
    return is_dict(X) or isinstance(X, Records) or is_dataset(X)


def lazily(X: Table) -> Table:
    """Take images and sequences in an array for records too."""
    return Records.of(X) if getattr(X, "ndim", 2) > 2 else X


def _seeded() -> AbstractContextManager:
    """A Dataset's random transforms draw from torch's generator. Whoever has a Dataset has loaded torch."""
    from skvalue.runtime.seeding import Seeded

    return Seeded(0)


def _pair(dataset: Table, row: int) -> tuple[Item, object]:
    """A row's input, and its label or None."""
    item = dataset[row]
    if isinstance(item, list) and len(item) == 2 and not np.isscalar(item[0]):  # and so no list of tokens
        item = tuple(item)
    if not isinstance(item, tuple) or _descends_from(dataset, "SliceDataset"):
        return item, None
    if len(item) > 2:
        raise ValueError(f"The Dataset yields {len(item)} things a row. Yield (inputs, label), with inputs as a dict.")
    return item[0], item[1] if len(item) == 2 else None


def labels_of(X: Table | None, y: Column | None) -> Column | None:
    """Return y, or in its absence the labels that a Dataset yields."""
    if y is not None or not is_dataset(X):
        return y
    source = Records.of(X).sources[0]
    # skorch's own Dataset makes up a label where it was given none.
    is_unlabelled = _descends_from(source, "Dataset") and getattr(source, "y", 0) is None and hasattr(source, "X")
    with _seeded():
        if is_unlabelled or (len(source) and _pair(source, 0)[1] is None):
            raise ValueError("The Dataset yields no labels. Let it yield (inputs, label), or pass them beside it.")
        return np.array([np.asarray(_pair(source, row)[1]).tolist() for row in range(len(source))])


def as_arrays(inputs: Mapping) -> Mapping:
    """Return a dict of inputs whose rows can be selected."""
    if _descends_from(inputs, "SliceDict"):
        return inputs
    arrays = {name: np.asarray(part) for name, part in inputs.items()}
    if len(lengths := {part.shape[:1] for part in arrays.values()}) != 1 or () in lengths:
        shapes = {name: part.shape for name, part in arrays.items()}
        raise ValueError(f"Each input in a dict needs one entry for each row, and their shapes are {shapes}.")
    return arrays


class Records:
    """Some ``rows``, numbered through several ``sources``. An integer gives a row's input, and other indices a view."""

    def __init__(self, sources: Sequence[Table], rows: np.ndarray | None = None) -> None:
        self.sources, self.starts = sources, np.cumsum([0, *map(num_samples, sources)])
        self.rows = np.arange(self.starts[-1]) if rows is None else rows

    @classmethod
    def of(cls, *tables: Table) -> "Records":
        """The rows of some tables, one after another."""
        sources: list[Table] = []
        rows = []
        for table in tables:
            if _descends_from(table, "IterableDataset"):
                raise ValueError("X is an IterableDataset, whose rows have no positions. Pass a Dataset with a length.")
            part = (
                table
                if isinstance(table, Records)
                else cls([as_arrays(table) if isinstance(table, Mapping) else table])
            )
            rows.append(part.rows + sum(map(num_samples, sources)))
            sources += part.sources
        return cls(sources, np.concatenate(rows))

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Item]:
        return (self[row] for row in range(len(self)))

    @overload
    def __getitem__(self, rows: int) -> Item: ...
    @overload
    def __getitem__(self, rows: np.ndarray | slice | list[int]) -> "Records": ...
    def __getitem__(self, rows: int | np.ndarray | slice | list[int]) -> Item:
        if not isinstance(rows, int | np.integer):
            return Records(self.sources, self.rows[rows])
        number = np.searchsorted(self.starts, self.rows[rows], "right") - 1
        source, row = self.sources[number], int(self.rows[rows] - self.starts[number])
        if isinstance(source, Mapping):
            return {name: np.asarray(part[row]) for name, part in source.items()}
        return _pair(source, row)[0] if is_dataset(source) else source[row]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Beyond the length it is the first row's, if that is one array."""
        with nullcontext() if self.is_in_memory else _seeded():
            return len(self), *getattr(self[0] if len(self) else None, "shape", ())

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_in_memory(self) -> bool:
        return not any(map(is_dataset, self.sources))

    def gathered(self) -> np.ndarray | dict[str, np.ndarray]:
        """The rows as an array, or a dict of arrays."""
        if not self.is_in_memory:
            with _seeded():
                items = list(self)
            if named := [item for item in items if isinstance(item, Mapping)]:
                return {name: np.stack([item[name] for item in named]) for name in named[0]}
            return np.stack(list(map(np.asarray, items)))
        numbers = np.searchsorted(self.starts, self.rows, "right") - 1

        def cut(arrays: Sequence[Table]) -> np.ndarray:
            parts = [np.asarray(arrays[n])[self.rows[numbers == n] - self.starts[n]] for n in np.unique(numbers)]
            return (
                parts[0] if len(parts) == 1 else np.concatenate(parts)[np.argsort(np.argsort(numbers, kind="stable"))]
            )

        if isinstance(self.sources[0], Mapping):
            return {name: cut([source[name] for source in self.sources]) for name in self.sources[0]}
        return cut(self.sources)

    def sketch(self) -> np.ndarray:
        """Each row's numbers, folded with random signs into a fixed width, which about keeps their distances."""
        sketch = np.empty((len(self), WIDTH), np.float32)
        with nullcontext() if self.is_in_memory else _seeded():
            for line, item in zip(sketch, self, strict=True):
                line[:] = _folded(numbers_in(item))
        return sketch


def numbers_in(item: Item) -> np.ndarray:
    """All the numbers of one row's input. What is not numeric, such as a text, counts by its bytes."""
    if isinstance(item, Mapping):
        return np.concatenate([numbers_in(item[name]) for name in sorted(item)])
    if isinstance(item, list | tuple) and len(item) and not np.isscalar(item[0]):
        return np.concatenate(list(map(numbers_in, item)))
    array = np.asarray(item)
    array = array if array.dtype.kind in "biuf" else np.frombuffer(pickle.dumps(array.tolist()), np.uint8)
    return array.ravel().astype(np.float32, copy=False)


@cache
def _signs(n_folds: int) -> np.ndarray:
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (n_folds, WIDTH))
    signs[0] = 1
    return signs


def _folded(numbers: np.ndarray) -> np.ndarray:
    padded = np.zeros((max(-(-len(numbers) // WIDTH), 1), WIDTH), np.float32)
    padded.ravel()[: len(numbers)] = numbers
    return np.asarray(np.einsum("fw,fw->w", padded, _signs(len(padded))))


def check_same_form(X: Table, X_val: Table) -> None:
    """Refuse what a sketch would hide. A Dataset's rows may differ in size, and so may the inputs in a dict."""

    def form(rows: Table) -> str:
        if is_dict(rows):
            return f"a dict of {sorted(rows)}"
        if is_records(rows):
            return "a Dataset"
        return (
            f"an array of rows of shape {getattr(rows, 'shape', ())[1:]}" if getattr(rows, "ndim", 2) > 2 else "a table"
        )

    if form(X) != form(X_val):
        raise ValueError(f"X is {form(X)}, and X_val is {form(X_val)}. Pass both in the same form.")
