"""Arrays that are too large for memory, in a temporary file. The system deletes it even after a kill."""

import os
import shutil
import tempfile
import threading
import weakref
from itertools import pairwise

import numpy as np

from gpucausal.errors import make_write_error


def get_spill_capacity() -> int:
    """Return the bytes that temporary files may take: half of the free space, which others need too."""
    return shutil.disk_usage(tempfile.gettempdir()).free // 2


class SpillFile:
    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(buffering=0), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write_array(self, offset: int, array: np.ndarray) -> None:
        """Write `array` in C order at the byte `offset`."""
        rest = memoryview(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        try:
            with self._lock:
                self._file.seek(offset)
                while rest:
                    rest = rest[self._file.write(rest) :]
        except OSError as error:
            failure = f"Cannot write a temporary file in {tempfile.gettempdir()} (TMPDIR)"
            raise make_write_error(failure, error) from error

    def read_into(self, out: np.ndarray, ranges: list[tuple[int, int]]) -> None:
        """Fill the C-ordered `out` with `ranges`, each a byte offset and a size."""
        buffer, end = memoryview(out.reshape(-1).view(np.uint8)), 0
        if hasattr(os, "posix_fadvise"):  # what is not in the page cache is then read concurrently
            for offset, size in ranges:
                os.posix_fadvise(self._file.fileno(), offset, size, os.POSIX_FADV_WILLNEED)
        with self._lock:
            for offset, size in ranges:
                self._file.seek(offset)
                start, end = end, end + size
                while start < end:  # one call reads at most 2 GB
                    if not (count := self._file.readinto(buffer[start:end])):
                        raise EOFError(f"A temporary file ends before byte {offset + size}.")
                    start += count


class SpilledRows:
    """A float32 matrix of samples by genes, in which any row takes one read.

    A sparse row is stored as pairs of a column and a value.
    """

    def __init__(self, shape: tuple[int, int], is_sparse: bool) -> None:
        self._file, self._is_sparse, self._row_count = SpillFile(), is_sparse, 0
        self._offsets = np.zeros(shape[0] + 1, np.int64)  # in bytes

    def append_rows(self, arrays: list[np.ndarray]) -> None:
        """`arrays` are as in `ScaledMatrix`."""
        if self._is_sparse:
            offsets, data = 8 * arrays[0], np.column_stack([arrays[1], arrays[2].view(np.int32)])
        else:
            data = arrays[0]
            offsets = np.arange(len(data) + 1) * data[0].nbytes
        end = int(self._offsets[self._row_count])
        self._file.write_array(end, data)
        self._offsets[self._row_count : self._row_count + len(offsets)] = end + offsets
        self._row_count += len(offsets) - 1

    def read_rows(self, rows: np.ndarray) -> list[np.ndarray]:
        """Return the `rows`, which may be in any order, as the arrays of a `ScaledMatrix`."""
        starts, stops = self._offsets[rows], self._offsets[rows + 1]
        offsets = np.append(0, np.cumsum(stops - starts))
        firsts = np.flatnonzero(starts != np.append(-1, stops[:-1]))  # of the runs of adjacent rows
        sizes = (stop - start for start, stop in pairwise([*offsets[firsts].tolist(), int(offsets[-1])]))
        data = np.empty(offsets[-1] // 4, np.float32)
        self._file.read_into(data, list(zip(starts[firsts].tolist(), sizes, strict=True)))
        if self._is_sparse:
            return [offsets // 8, data.view(np.int32)[::2], data[1::2]]
        return [data.reshape(len(rows), -1)]
