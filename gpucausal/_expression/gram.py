"""Gram matrices. They are symmetric, so only strips of the upper triangle are computed and stored."""

from collections.abc import Iterable
from functools import partial
from math import ceil

import numpy as np

from gpucausal._expression import matrix as chunking
from gpucausal._expression.matrix import DeviceMatrix
from gpucausal.dispatch import Array, Device
from gpucausal.kernels.correlation import BAND_SIZE
from gpucausal.kernels.sparse_gram import PANEL_HEIGHT, compress_samples, multiply_compressed
from gpucausal.kernels.vectors import PANEL_WIDTH

STRIP_ROW_COUNT = 16 * BAND_SIZE
# With more non-zero values, or fewer genes, a CPU's dense product is about as fast as the sparse one.
_MAX_SPARSE_DENSITY = 0.4
_MIN_SPARSE_GENES = 500


def get_strip_shapes(gene_count: int) -> list[tuple[int, int]]:
    return [(min(STRIP_ROW_COUNT, width), width) for width in range(gene_count, 0, -STRIP_ROW_COUNT)]


def get_gram_size(gene_count: int) -> int:
    return sum(height * width for height, width in get_strip_shapes(gene_count))


def compute_gram(matrix: DeviceMatrix, chunks: Iterable[Array], out: Array) -> None:
    """Set the flat array `out` to the strips of the Gram matrix of `chunks`, which come from `matrix`."""
    device, strips, rest = matrix.device, [], out
    for height, width in get_strip_shapes(matrix.gene_count):
        strips.append(rest[: height * width].reshape(height, width))
        rest = rest[height * width :]
    has_many_genes = matrix.gene_count >= _MIN_SPARSE_GENES
    if device.is_host and has_many_genes and matrix.scaled.estimate_density() <= _MAX_SPARSE_DENSITY:
        out[:] = 0
        _add_sparse_products(device, chunks, strips)
        return
    for index, chunk in enumerate(chunks):
        products = [
            (chunk[-strip.shape[1] :][: len(strip)], chunk[-strip.shape[1] :], strip) for strip in strips
        ]
        device.matmul_batch(products, add=index > 0)


def _add_sparse_products(device: Device, chunks: Iterable[np.ndarray], strips: list[np.ndarray]) -> None:
    gene_count, max_part_count = strips[0].shape[1], ceil(chunking.CHUNK_SAMPLE_COUNT / PANEL_HEIGHT)
    offsets = np.empty((max_part_count, gene_count + 1), np.int64)
    samples = np.empty((max_part_count, gene_count * PANEL_HEIGHT), np.uint8)
    values = np.empty(samples.shape, np.float32)

    def compress_part(chunk: np.ndarray, part: int) -> None:
        compress_samples(chunk, part * PANEL_HEIGHT, offsets[part], samples[part], values[part])

    def add_columns(chunk: np.ndarray, start: int) -> None:
        stop = min(start + PANEL_WIDTH, gene_count)
        products = multiply_compressed(offsets, samples, values, stop, chunk[start:stop])
        for corner, strip in zip(range(0, stop, STRIP_ROW_COUNT), strips, strict=False):
            block = products[corner : corner + STRIP_ROW_COUNT, : stop - start]
            strip[: len(block), start - corner : stop - corner] += block

    starts = range(0, gene_count, PANEL_WIDTH)[::-1]  # the longest columns first
    for chunk in chunks:
        device.parallel_map(partial(compress_part, chunk), range(ceil(chunk.shape[1] / PANEL_HEIGHT)))
        device.parallel_map(partial(add_columns, chunk), starts)
