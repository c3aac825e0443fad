"""The Gram matrix of a chunk (genes, samples) in which most values are zero. It has no CUDA form.

Each non-zero value of a gene multiplies one row of a dense *panel*: `PANEL_HEIGHT` samples of `PANEL_WIDTH`
other genes, which stay in the L1 cache. So the work is that of the dense product times the density.
"""

import numpy as np

from gpucausal.kernels.jit import jit
from gpucausal.kernels.vectors import PANEL_WIDTH, add_panel_rows

PANEL_HEIGHT = 125


@jit
def compress_samples(
    chunk: np.ndarray, first: int, offsets: np.ndarray, samples: np.ndarray, values: np.ndarray
) -> None:
    """Write `PANEL_HEIGHT` samples of `chunk`, from `first` on, as CSR whose columns count from `first`.

    offsets: (genes + 1,); samples, values: (genes * PANEL_HEIGHT,).
    """
    entry = offsets[0] = np.uint64(0)
    for gene in range(len(chunk)):
        for sample in range(min(PANEL_HEIGHT, chunk.shape[1] - first)):
            value = chunk[gene, np.uint64(first + sample)]
            samples[entry], values[entry] = sample, value
            entry += np.uint64(value != 0)  # a branch would be unpredictable
        offsets[gene + 1] = entry


@jit
def multiply_compressed(
    offsets: np.ndarray, samples: np.ndarray, values: np.ndarray, row_count: int, genes: np.ndarray
) -> np.ndarray:
    """Return the products (`row_count`, PANEL_WIDTH) of the first compressed genes with the dense `genes`.

    offsets, samples, values: a row from each call of `compress_samples`; genes: (≤ PANEL_WIDTH, samples).
    """
    size = (PANEL_HEIGHT + row_count) * PANEL_WIDTH
    buffer = np.zeros(size + 16, np.float32)
    rows = buffer[-buffer.ctypes.data % 64 // 4 :][:size].reshape(-1, PANEL_WIDTH)  # aligned to a cache line
    panel, out = rows[:PANEL_HEIGHT], rows[PANEL_HEIGHT:]
    for part, first in enumerate(range(0, genes.shape[1], PANEL_HEIGHT)):
        part_samples, part_values = samples[part], values[part]
        for gene in range(len(genes)):
            for sample in range(min(PANEL_HEIGHT, genes.shape[1] - first)):
                panel[sample, gene] = genes[gene, np.uint64(first + sample)]
        for row in range(row_count):
            add_panel_rows(
                panel, part_samples, part_values, offsets[part, row], offsets[part, row + 1], out, row
            )
    return out
