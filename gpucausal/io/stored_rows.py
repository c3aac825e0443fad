"""A dense or CSR matrix in an .h5ad file or a Zarr store, as a source of rows."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from gpucausal.data.matrix.lazy import RowSource
from gpucausal.errors import InputError, import_optional_dependency
from gpucausal.io.files import translate_read_errors

_MAX_GAP = 1 << 15  # values between two rows; reading them is faster than a second request
_MAX_SPAN = 1 << 23  # values of one request that has gaps
_MAX_BAND_BYTES = 1 << 28


@dataclass(frozen=True)
class AnnDataStore:
    """An .h5ad file or, if `is_zarr`, a directory."""

    name: str  # in messages
    path: str  # absolute
    is_zarr: bool

    @contextmanager
    def open_root(self) -> Iterator[Any]:
        library = import_optional_dependency("zarr" if self.is_zarr else "h5py", f"Reading {self.name}")
        path = self.name if os.path.abspath(self.name) == self.path else self.path
        with translate_read_errors(path, "AnnData", self.is_zarr):
            if self.is_zarr:
                yield library.open_group(self.path, mode="r")
            else:
                with library.File(self.path, "r", rdcc_nbytes=0) as file:  # a cache only adds a copy
                    yield file

    def get_signature(self) -> tuple[int, int]:
        """Return the size and the modification time. Those of a directory change when it is rewritten."""
        status = os.stat(self.path)
        return status.st_size, status.st_mtime_ns


class _BandReader:
    """Reads an array along its first axis.

    A compressed chunk can only be decoded whole, so requests are widened to the chunks' boundaries, and the
    latest *band* is kept for the next request.
    """

    def __init__(self, array: Any) -> None:
        is_plain = array.chunks is None or (array.ndim == 1 and not getattr(array, "compression", True))
        row_bytes = array.dtype.itemsize * prod(array.shape[1:])
        self._height = 1 if is_plain else max(min(array.chunks[0], _MAX_BAND_BYTES // row_bytes), 1)
        self._band = 0, np.empty((0, *array.shape[1:]), array.dtype)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_band": (0, self._band[1][:0])}

    def read_range(self, array: Any, start: int, stop: int) -> np.ndarray:
        if self._height == 1 or start == stop:
            return array[start:stop]
        first, band = self._band
        end, parts = first + len(band), []
        if first <= start < end:
            parts, start = [band[start - first : stop - first]], end
        if start < stop:
            first = start - start % self._height
            band = array[first : stop + -stop % self._height]
            self._band = first, band
            parts.append(band[start - first : stop - first])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


class StoredRows(RowSource):
    """The element `key` of `store`, which is open as `element`. Each read opens the store anew."""

    def __init__(self, store: AnnDataStore, key: str, element: Any, get_digest: Callable[[], str]) -> None:
        self._store, self._key, self._get_digest = store, key, get_digest
        self._signature = store.get_signature()
        if hasattr(element, "shape"):
            arrays, self.shape, self.row_offsets = {key: element}, element.shape, None
        else:
            arrays = {f"{key}/{name}": element[name] for name in ("data", "indices")}
            self.shape = (int(element.attrs["shape"][0]), int(element.attrs["shape"][1]))
            self.row_offsets = offsets = element["indptr"][:].astype(np.int64)
            is_sorted = len(offsets) == self.shape[0] + 1 and (np.diff(offsets, prepend=0) >= 0).all()
            if not is_sorted or any(array.shape[0] < offsets[-1] for array in arrays.values()):
                raise ValueError(f"the row offsets of {key} do not match its values")
        self.dtype = next(iter(arrays.values())).dtype
        self._readers = {name: _BandReader(array) for name, array in arrays.items()}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_get_digest": None}

    def get_checksum(self) -> str:
        digest = self._get_digest()
        with translate_read_errors(self._store.path, "AnnData", self._store.is_zarr):
            self._check_unchanged()
        return f"{digest}/{self._key}"

    def is_readable(self) -> bool:
        """Return whether this process sees the same store as the one that opened it."""
        try:
            self.read_values(0, 0)
        except InputError:
            return False
        return True

    @contextmanager
    def _open_root(self) -> Iterator[Any]:
        with self._store.open_root() as root:
            yield root
            self._check_unchanged()

    def _check_unchanged(self) -> None:
        if self._store.get_signature() != self._signature:
            raise InputError(f"{self._store.name} changed while it was being read. Repeat the run.")

    def _get_offsets(self, rows: Any) -> Any:
        """Return where `rows` start on the first axis of the stored arrays."""
        return rows if self.row_offsets is None else self.row_offsets[rows]

    def read_values(self, start: int, stop: int) -> np.ndarray:
        name, reader = next(iter(self._readers.items()))
        with self._open_root() as root:
            return reader.read_range(root[name], int(self._get_offsets(start)), int(self._get_offsets(stop)))

    def read_rows(self, rows: np.ndarray) -> Any:
        with self._open_root() as root:
            requests = list(self._iter_requests(rows))
            values, *others = (
                self._read_array(reader, root[name], requests) for name, reader in self._readers.items()
            )
            if self.row_offsets is None:
                return values
            if len(columns := others[0]) and not 0 <= columns.min() <= columns.max() < self.shape[1]:
                raise ValueError(f"{self._key} has a column index outside its {self.shape[1]:,} genes")
        offsets = np.append(0, np.cumsum(self.count_values(rows)))
        values = values.astype(np.float32) if values.dtype == np.float16 else values  # which SciPy lacks
        block = sparse.csr_matrix((values, columns, offsets), (len(rows), self.shape[1]))
        if not block.has_canonical_format:
            (block := block.copy()).sum_duplicates()
        return block

    def _iter_requests(self, rows: np.ndarray) -> Iterator[tuple[int, int, np.ndarray | None]]:
        """Yield ranges on the first axis that cover `rows`, each with the mask of `rows` if it has gaps."""
        if not len(rows):
            yield 0, 0, None
            return
        starts, stops = self._get_offsets(rows), self._get_offsets(rows + 1)
        width = self.shape[1] if self.row_offsets is None else 1
        gaps, spans = (starts[1:] - stops[:-1]) * width, (starts - starts[0]) * width // _MAX_SPAN
        breaks = np.flatnonzero((gaps > _MAX_GAP) | ((np.diff(spans) > 0) & gaps.any())) + 1
        for first, last in pairwise([0, *breaks, len(rows)]):
            mask = None
            if gaps[first : last - 1].any():
                lengths = np.diff(np.column_stack([starts[first:last], stops[first:last]]).ravel())
                mask = np.repeat(np.arange(len(lengths)) % 2 == 0, lengths)
            yield int(starts[first]), int(stops[last - 1]), mask

    @staticmethod
    def _read_array(reader: _BandReader, array: Any, requests: list[Any]) -> np.ndarray:
        parts = []
        for start, stop, mask in requests:
            part = reader.read_range(array, start, stop)
            # A view would keep its whole band alive.
            parts.append(part[mask] if mask is not None else part.copy() if len(requests) > 1 else part)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
