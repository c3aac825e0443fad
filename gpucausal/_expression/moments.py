"""Samples partitioned by context, and each gene's moments in each context."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from gpucausal._expression import matrix as chunking
from gpucausal._expression.matrix import DeviceMatrix
from gpucausal.dispatch import Array, Device, Upload
from gpucausal.kernels.moments import (
    SUM_BY_CONTEXT,
    SUM_SET_PRODUCTS,
    SUM_TARGET_PRODUCTS,
    sum_sparse_segment,
)
from gpucausal.resources.threads import iter_prefetched

# In float32, a gene is constant if its variance is a smaller fraction of its mean square.
CONSTANT_GENE_RTOL = 1e-6


def compute_inverse_norm(device: Device, squares: Array, reference: Array | float) -> Array:
    """Return 1/√squares, or 0 where `squares` is only the rounding error of `reference`."""
    varies = squares > CONSTANT_GENE_RTOL * reference
    return varies / device.xp.sqrt(device.xp.where(varies, squares, 1))


@dataclass(frozen=True, eq=False)
class ContextMoments:
    """Device arrays of shape (contexts, genes).

    A *standardized* gene has sum 0 and sum of squares 1 over all samples; a constant one is all 0.
    """

    device: Device
    sample_count: int
    sizes: Array  # (contexts,)
    sums: Array
    squares: Array
    target_products: Array  # (targets per context, contexts, genes): with each of the context's targets

    @staticmethod
    def merge_parts(parts: list["ContextMoments"]) -> "ContextMoments":
        """Return the moments of the union of disjoint `parts`."""
        device = parts[0].device

        def add_tables(*tables: Array) -> Array:
            total = device.xp.empty_like(tables[0])
            out, first, *others = (table.reshape(-1, total.shape[-1]) for table in (total, *tables))

            def add_rows(rows: slice) -> None:
                out[rows] = first[rows]
                for table in others:
                    device.xp.add(out[rows], table[rows], out=out[rows])

            device.map_row_chunks(add_rows, out.shape)
            return total

        totals = map(add_tables, *((part.sums, part.squares, part.target_products) for part in parts))
        sizes = device.xp.stack([part.sizes for part in parts]).sum(axis=0)
        return ContextMoments(device, sum(part.sample_count for part in parts), sizes, *totals)

    @cached_property
    def mean(self) -> Array:
        return self.sums.sum(axis=0, dtype=np.float64) / self.sample_count

    @cached_property
    def total_squares(self) -> Array:
        return self.squares.sum(axis=0, dtype=np.float64)

    @cached_property
    def scale(self) -> Array:
        """The factor that standardizes each centred gene."""
        centered = self.total_squares - self.sample_count * self.mean**2
        return compute_inverse_norm(self.device, centered, self.total_squares)

    @cached_property
    def _narrow_factors(self) -> list[Array]:
        """The sizes, mean and scale in the dtype of the sums, so that float32 tables are not widened."""
        return [array.astype(self.sums.dtype) for array in (self.sizes[:, None], self.mean, self.scale)]

    @cached_property
    def standardized_sums(self) -> Array:
        sizes, mean, scale = self._narrow_factors
        centered = sizes * -mean
        centered += self.sums
        centered *= scale
        return centered.astype(np.float32, copy=False)

    @cached_property
    def standardized_within(self) -> Array:
        """The squares about each context's own mean."""
        sizes, _, scale = self._narrow_factors
        within = self.squares - self.sums**2 / self.device.xp.maximum(sizes, 1)
        return (within * scale**2).astype(np.float32, copy=False)

    def standardize_target_products(self, targets: Array) -> Array:
        """Return `target_products` of the standardized genes. A row for the target -1 has no meaning."""
        sizes, mean, scale = self._narrow_factors
        target_mean = mean[targets][..., None]
        target_sum = self.sums[self.device.xp.arange(len(sizes)), targets][..., None]
        centered = self.target_products - target_mean * self.sums - (target_sum - sizes * target_mean) * mean
        return (centered * scale[targets][..., None] * scale).astype(np.float32, copy=False)


class ContextPartition:
    """`samples` sorted by their context in `codes`. `upload` may defer its transfer."""

    def __init__(
        self, matrix: DeviceMatrix, samples: np.ndarray, codes: np.ndarray, upload: Upload | None = None
    ) -> None:
        self.matrix, self.device, upload = matrix, matrix.device, upload or matrix.device.upload
        context_count = codes.max() + 1
        own_codes = codes[samples].astype(np.min_scalar_type(context_count))  # NumPy radix-sorts narrow ones
        self.sizes = np.bincount(own_codes, minlength=context_count)  # on the host
        self.samples = upload(samples[np.argsort(own_codes, kind="stable")], np.int32)
        self._offsets, self._device_sizes = np.append(0, np.cumsum(self.sizes)), upload(self.sizes)
        self._segments = []
        for start in range(0, len(samples), chunking.CHUNK_SAMPLE_COUNT):
            offsets = np.clip(self._offsets - start, 0, chunking.CHUNK_SAMPLE_COUNT)
            contexts = np.flatnonzero(np.diff(offsets))
            offsets = np.append(0, offsets[contexts + 1])
            self._segments.append(
                {"offsets": upload(offsets, np.int32), "contexts": upload(contexts, np.int32)}
            )

    @classmethod
    def pool_samples(cls, matrix: DeviceMatrix) -> "ContextPartition":
        """Return all samples as one context."""
        return cls(matrix, np.arange(len(matrix.all_samples)), np.zeros(len(matrix.all_samples), np.int32))

    def get_context_samples(self, context: int) -> Array:
        return self.samples[self._offsets[context] : self._offsets[context + 1]]

    @cached_property
    def _only_chunk(self) -> Array:
        return self.matrix.gather_chunk(self.samples)

    def release_chunk(self) -> None:
        vars(self).pop("_only_chunk", None)

    def iter_chunks(self, genes: Array = np.s_[:]) -> Iterator[dict[str, Array]]:
        """Yield the kernels' `chunk`, `offsets` and `contexts`.

        A partition of one chunk keeps it, and ignores `genes`.
        """
        for samples, segments in zip(chunking.iter_sample_chunks(self.samples), self._segments, strict=True):
            chunk = self._only_chunk if len(self._segments) == 1 else self.matrix.gather_chunk(samples, genes)
            yield {"chunk": chunk, **segments}

    def compute_moments(self, targets: Array = (), dtype: type = np.float64) -> ContextMoments:
        """`targets` holds perturbed genes or -1, as a device array (targets per context, contexts)."""
        device, shape = self.device, (len(self.sizes), self.matrix.gene_count)
        sums, squares = device.zeros(shape, np.float64), device.zeros(shape, np.float64)
        products = device.zeros((len(targets), *shape), np.float64)
        # The only chunk is made dense anyway, and a GPU makes any dense in no time.
        if device.is_host and self.matrix.scaled.is_sparse and len(self._segments) > 1:
            self._sum_sparse_rows(
                np.reshape(targets, (-1, shape[0])).astype(np.int32), sums, squares, products
            )
        else:
            for chunk in self.iter_chunks():
                device.launch(SUM_BY_CONTEXT, shape[1], **chunk, sums=sums, squares=squares)
                for row, out in zip(targets, products, strict=True):
                    device.launch(SUM_TARGET_PRODUCTS, shape[1], **chunk, targets=row, out=out)
        tables = (array.astype(dtype, copy=False) for array in (sums, squares, products))
        return ContextMoments(device, len(self.samples), self._device_sizes, *tables)

    def _sum_sparse_rows(
        self, targets: np.ndarray, sums: np.ndarray, squares: np.ndarray, products: np.ndarray
    ) -> None:
        scaled = self.matrix.scaled

        def sum_segment(arrays: list[np.ndarray], segment: tuple[int, np.ndarray]) -> None:
            context, samples = segment
            outputs = sums[context], squares[context], products[:, context]
            offsets, columns, values = arrays
            sum_sparse_segment(
                offsets,
                columns,
                values,
                scaled.fill_values,
                scaled.columns,
                samples,
                targets[:, context].copy(),
                *outputs,
            )

        reads = iter_prefetched(self.matrix.read_samples, chunking.iter_sample_chunks(self.samples))
        for (arrays, positions), segments in zip(reads, self._segments, strict=True):
            parts = zip(segments["contexts"], np.split(positions, segments["offsets"][1:-1]), strict=True)
            self.device.parallel_map(partial(sum_segment, arrays), list(parts))

    def compute_set_products(self, members: Array) -> Array:
        """Return the products among each row of genes and a constant, as (rows, contexts, products)."""
        width = members.shape[1] + 1
        out = self.device.zeros((len(members), len(self.sizes), width * (width + 1) // 2), np.float64)
        genes: Array = np.s_[:]
        if self.device.is_host and len(self._segments) > 1:  # the sets may have only few of the genes
            genes = np.unique(members[members >= 0])
            members = np.where(members >= 0, np.searchsorted(genes, members), -1).astype(np.int32)
        for chunk in self.iter_chunks(genes):
            self.device.launch(SUM_SET_PRODUCTS, len(members), **chunk, members=members, out=out)
        return out
