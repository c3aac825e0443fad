"""A matrix that stays where it is, in a file or on a GPU, and is read by rows on demand."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

# Takes a dense or CSR host block and its row indices in the source. It must not modify the block.
type Transform = Callable[[Any, np.ndarray], Any]

_PIECE_VALUE_COUNT = 1 << 23  # of the source, that are transformed at a time


class RowSource(ABC):
    shape: tuple[int, int]
    dtype: np.dtype
    row_offsets: np.ndarray | None  # int64, as in CSR, on the host; None if the matrix is dense
    is_on_device = False

    @abstractmethod
    def read_rows(self, rows: np.ndarray) -> Any:
        """Return the ascending, distinct `rows` as a dense array or as canonical CSR."""

    @abstractmethod
    def read_values(self, start: int, stop: int) -> Any:
        """Return only the stored values of a range of rows."""

    @abstractmethod
    def get_checksum(self) -> str:
        """Return the hash that stands for the source in a fingerprint. It may have to wait for that."""

    def count_values(self, rows: np.ndarray) -> np.ndarray:
        """Return the number of stored values in each of `rows`."""
        if self.row_offsets is None:
            return np.full(len(rows), self.shape[1])
        return self.row_offsets[rows + 1] - self.row_offsets[rows]


@dataclass(frozen=True)
class ValueRange:
    """The bounds include 0, and ignore NaN."""

    minimum: float
    maximum: float
    is_finite: bool  # of all values


@dataclass(frozen=True, eq=False)
class _ColumnSelection:
    columns: np.ndarray

    def __call__(self, block: Any, _: np.ndarray) -> Any:
        return block[:, self.columns]


@dataclass(frozen=True, eq=False)
class LazyMatrix:
    """`rows` of `source` after `transforms`. Indexing by rows, or by columns, gives another `LazyMatrix`."""

    source: RowSource
    rows: np.ndarray
    gene_count: int
    dtype: str
    transforms: tuple[Transform, ...] = ()
    value_range: ValueRange | None = field(default=None, compare=False)  # if known; it may be too wide
    pilot: np.ndarray | None = field(default=None, compare=False)  # if known; see `read_pilot`

    @classmethod
    def from_source(cls, source: RowSource) -> "LazyMatrix":
        return cls(source, np.arange(source.shape[0]), source.shape[1], source.dtype.name)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.gene_count

    @cached_property
    def size(self) -> int:
        """The number of stored values, before any selection of columns."""
        return int(self.source.count_values(self.rows).sum())

    @property
    def is_sparse(self) -> bool:
        return self.source.row_offsets is not None

    @property
    def is_on_device(self) -> bool:
        """Transforms run on the host."""
        return self.source.is_on_device and not self.transforms

    def __getitem__(self, key: Any) -> "LazyMatrix":
        if not isinstance(key, tuple):
            return replace(self, rows=self.rows[key], pilot=None)
        columns = np.arange(self.gene_count)[key[1]]
        selected = self[key[0]].add_transform(_ColumnSelection(columns))
        return replace(selected, gene_count=len(columns), value_range=self.value_range)

    def add_transform(self, transform: Transform) -> "LazyMatrix":
        return replace(self, transforms=(*self.transforms, transform), value_range=None, pilot=None)

    def load(self) -> Any:
        """Return the matrix, whose rows must ascend: on the device if `is_on_device`, else on the host."""
        if self.is_on_device:
            return self.source.read_rows(self.rows).astype(self.dtype, copy=False)
        return self.to_memory()

    def to_memory(self) -> Any:
        """Return the matrix on the host, as an array or as CSR."""
        if (np.diff(self.rows) <= 0).any():
            distinct, inverse = np.unique(self.rows, return_inverse=True)
            return replace(self, rows=distinct).to_memory()[inverse]
        pieces = np.cumsum(self.source.count_values(self.rows)) // _PIECE_VALUE_COUNT
        blocks = list(map(self._read_block, np.split(self.rows, np.flatnonzero(np.diff(pieces)) + 1)))
        if len(blocks) == 1:
            return blocks[0]
        return sparse.vstack(blocks, "csr") if self.is_sparse else np.concatenate(blocks)

    def _read_block(self, rows: np.ndarray) -> Any:
        block = self.source.read_rows(rows)
        block = block.get() if self.source.is_on_device else block
        if block.dtype != self.dtype:
            block = block.astype(self.dtype)
        for transform in self.transforms:
            block = transform(block, rows)
        return block


def is_streamed(values: Any) -> bool:
    """Return whether `values` are a `LazyMatrix` whose rows are read into the host's memory."""
    return isinstance(values, LazyMatrix) and not values.is_on_device


def transform_rows(values: Any, transform: Transform) -> Any:
    """Apply `transform` to a matrix in memory, or add it to a `LazyMatrix`."""
    if isinstance(values, LazyMatrix):
        return values.add_transform(transform)
    return transform(values, get_source_rows(values))


def get_source_rows(values: Any) -> np.ndarray:
    """Return the index that a `Transform` receives for each row of `values`."""
    return values.rows if isinstance(values, LazyMatrix) else np.arange(values.shape[0])
