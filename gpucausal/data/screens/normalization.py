"""Recognition of counts, and their normalization by sequencing depth."""

from dataclasses import dataclass, replace
from math import log
from typing import Any, Literal

import numpy as np
from scipy import sparse

from gpucausal.data.matrix.device_rows import DeviceRows
from gpucausal.data.matrix.lazy import LazyMatrix
from gpucausal.data.matrix.rows import RowChunk, get_row_chunk, is_sparse, read_pilot
from gpucausal.dispatch import Array, CpuDevice, Device
from gpucausal.kernels.normalization import NORMALIZE_COUNTS
from gpucausal.run_log import RunLog

Normalize = Literal["auto", "none"]

_LOG_NAMES = {
    0.0: "raw counts",
    1.0: "log(1 + count)",
    log(2): "log2(1 + count)",
    log(10): "log10(1 + count)",
}
_MIN_GENE_COUNT = 8  # the total of fewer genes says little about the depth
_FULL_SCALING = 0.9  # a larger exponent is rounded to 1


def detect_counts(values: Any, run_log: RunLog, source: str) -> float | None:
    """Return 0 for raw counts, log(b) for counts stored as log_b(1 + count), and None for other values."""
    pilot = read_pilot(values)
    stored = pilot[(pilot != 0) & np.isfinite(pilot)][:200_000].astype(np.float64)
    if not stored.size or stored.min() < 0:
        return None
    integer_fraction = (stored == np.rint(stored)).mean()
    # Quantifiers such as RSEM split some reads between genes.
    is_estimated = integer_fraction > 0.5 and pilot.shape[1] >= 200 and stored.max() > 100
    if integer_fraction == 1 or is_estimated:
        log_base = 0.0 if stored.max() > 2 else None
    else:
        log_base = next((base for base in _LOG_NAMES if base and _are_log_counts(stored * base)), None)
    if log_base is not None:
        run_log.inputs["normalized"] = _LOG_NAMES[log_base]
        run_log.add_note(
            f"The values of {source} are {_LOG_NAMES[log_base]}, so each sample's counts were scaled by its "
            'sequencing depth, and log(1 + x) was taken. `normalize="none"` leaves them as they are.'
        )
    return log_base


def _are_log_counts(logs: np.ndarray) -> bool:
    """Only small counts can be told from their neighbours after a logarithm was rounded to a few digits."""
    counts = np.expm1(logs[logs < 4])
    is_integer = np.abs(counts - np.rint(counts)) < 0.002 * (1 + counts)
    return bool(
        len(counts) >= 20
        and logs.max() < 30
        and is_integer.all()
        and np.rint(counts).min() >= 1
        and np.ptp(counts) > 0.5
    )


@dataclass(frozen=True)
class DepthNormalization:
    """The arguments of `normalize_counts`."""

    log_base: float
    typical_total: float
    exponent: float

    def normalize_chunk(self, chunk: RowChunk, device: Device) -> tuple[RowChunk, Array]:
        """Return the normalized chunk, and the logarithm of each sample's size factor, on the device."""
        values, sample_count = device.upload(chunk.values, np.float32), len(chunk.row_offsets) - 1
        outputs = {
            "out": device.empty(len(values), np.float32),
            "log_size_factors": device.empty(sample_count, np.float64),
        }
        device.launch(
            NORMALIZE_COUNTS,
            sample_count,
            values=values,
            row_offsets=device.upload(chunk.row_offsets),
            **vars(self),
            **outputs,
        )
        return chunk.replace_values(outputs["out"]), outputs["log_size_factors"]

    def normalize_matrix(self, values: Any, device: Device) -> Any:
        """Return a normalized float32 copy of `values`, in the same form: dense, sparse or lazy."""
        if isinstance(values, LazyMatrix):
            return (
                self._normalize_on_device(values, device)
                if values.is_on_device
                else values.add_transform(self)
            )
        out = device.download(self.normalize_chunk(get_row_chunk(values), device)[0].values)
        return (
            sparse.csr_matrix((out, values.indices, values.indptr), values.shape)
            if is_sparse(values)
            else out.reshape(values.shape)
        )

    def _normalize_on_device(self, values: LazyMatrix, device: Device) -> LazyMatrix:
        out = self.normalize_chunk(get_row_chunk(matrix := values.load()), device)[0].values
        source = DeviceRows(
            replace(matrix, data=out) if values.is_sparse else out.reshape(values.shape), device
        )
        return LazyMatrix.from_source(source)

    def __call__(self, block: Any, _: np.ndarray) -> Any:
        """Normalize a block of a `LazyMatrix`."""
        return self.normalize_matrix(block, CpuDevice(1))

    def decode_samples(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the counts that the dense `values` store, with 0 where missing, and the size factors."""
        counts = _decode_counts(values, self.log_base)
        return counts, (np.maximum(counts.sum(axis=1), 1) / self.typical_total) ** self.exponent


def _decode_counts(values: np.ndarray, log_base: float) -> np.ndarray:
    values = np.where(np.isfinite(values), values, 0).astype(np.float64)
    return np.rint(np.expm1(values * log_base)) if log_base else values


def fit_normalization(pilot: np.ndarray, log_base: float | None) -> DepthNormalization | None:
    """Fit the size factors to the rows of `pilot`. Return None if they are no counts, as `log_base` says.

    With few counts per sample, much of the total's variation is not depth but noise or the response of a few
    genes, and dividing by it would pass that on to all genes. So its logarithm is multiplied by its
    reliability, which is the covariance of two halves of the genes over the variance of the whole.
    """
    if log_base is None:
        return None
    counts = _decode_counts(pilot, log_base)
    counts = counts[counts.any(axis=1)]
    if len(counts) < 2 or counts.shape[1] < _MIN_GENE_COUNT:
        return DepthNormalization(log_base, 1.0, 0.0)
    totals, order = counts.sum(axis=1), np.argsort(counts.sum(axis=0), kind="stable")
    half = counts[:, order[::2]].sum(axis=1)
    covariance = np.cov(np.log([half + 0.5, totals - half + 0.5, totals + 1]))
    reliability = max(covariance[0, 1], 0) / max(covariance[2, 2], 1e-12)
    return DepthNormalization(
        log_base, float(np.median(totals)), 1.0 if reliability > _FULL_SCALING else float(reliability)
    )
