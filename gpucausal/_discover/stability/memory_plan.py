"""The layout of stability selection in the available memory."""

from dataclasses import dataclass, replace

import numpy as np

from gpucausal._discover.settings import Settings
from gpucausal._discover.stability.invariance import MAX_PRODUCT_BYTES
from gpucausal._discover.stability.mean_variance import MAX_PAIR_COUNT
from gpucausal._expression import boosting
from gpucausal._expression.gram import get_gram_size
from gpucausal._expression.matrix import CHUNK_SAMPLE_COUNT
from gpucausal._expression.spill import get_spill_capacity
from gpucausal._expression.subsampling import Subsampler
from gpucausal.data.dataset import Dataset
from gpucausal.data.matrix.lazy import is_streamed
from gpucausal.data.matrix.rows import is_sparse
from gpucausal.kernels.boosting import MAX_CANDIDATES
from gpucausal.resources.memory import make_memory_error

_MIN_EFFECT_BATCH_SIZE = 16
_MAX_ROW_CHUNK_SIZE = 2048  # of a lazy matrix; more rows make a product no faster
_MAX_STREAMED_CACHE_BYTES = 4 * 10**9  # more would be read from a file about as fast
_MAX_LOADED_BYTES = 15 * 10**8  # of a file's values and their scaled copy; more go to a temporary file
_STREAMING_BYTES = 2 * 10**8  # the chunks that are being read and scaled
_MAX_WORKSPACE_BYTES = max(5 * MAX_PAIR_COUNT, MAX_PRODUCT_BYTES)


@dataclass(frozen=True)
class MemoryPlan:
    store_full_matrix: bool  # of correlations
    cache_grams: bool  # Gram matrices and moments are kept, to serve many subsamples
    effect_batch_size: int  # effects whose counts are held at a time
    row_chunk_size: int  # effects that are tested at a time
    quantized_chunk_size: int  # see `Boosting`
    workspace_bytes: int  # for the tests' temporary arrays
    spill_values: bool = False  # the scaled values are in a temporary file
    spill_grams: bool = False  # and so are the Gram matrices of the blocks
    recompute_moments: bool = False  # for each subsample, although the Gram matrices of blocks are kept


def plan_memory(
    data: Dataset,
    subsampler: Subsampler,
    settings: Settings,
    shape: tuple[int, int],
    memory_limit: int,
    *,
    copy_count: int,
    is_cpu: bool,
) -> MemoryPlan:
    """Return the fastest layout that fits. It needs only sizes, so work that cannot fit is refused at once.

    `shape` is the number of effects and of causes. `copy_count` copies of the input count against
    `memory_limit`. Batch sizes are powers of two, so that slightly more memory changes nothing.
    """
    values, index_bytes = data.values, 4 * is_sparse(data.values)
    # A sparse size counts the stored values.
    input_bytes = values.size * (np.dtype(values.dtype).itemsize + index_bytes)
    in_memory = 4 * values.size + input_bytes * (1 if is_streamed(values) else copy_count)
    disk_bytes = get_spill_capacity() - values.size * (4 + index_bytes) if is_streamed(values) else -1
    if disk_bytes < 0 or in_memory < min(memory_limit / 2, _MAX_LOADED_BYTES if is_cpu else memory_limit):
        return _choose_layout(data, subsampler, settings, shape, memory_limit, in_memory, None, is_cpu)
    reserved = min(_STREAMING_BYTES, in_memory)
    plan = _choose_layout(data, subsampler, settings, shape, memory_limit, reserved, disk_bytes, is_cpu)
    return replace(plan, spill_values=True)


def _choose_layout(
    data: Dataset,
    subsampler: Subsampler,
    settings: Settings,
    shape: tuple[int, int],
    memory_limit: int,
    value_bytes: int,
    disk_bytes: int | None,
    is_cpu: bool,
) -> MemoryPlan:
    """The values take `value_bytes` of memory. `disk_bytes` may be spilled; it is None unless they are."""
    (sample_count, gene_count), (effect_count, cause_count) = data.values.shape, shape
    context_count, block_count = int(subsampler.codes.max()) + 1, len(subsampler.blocks)
    fixed = value_bytes + 3 * 4 * gene_count * min(sample_count, CHUNK_SAMPLE_COUNT)
    table_bytes = 120 if settings.uses_mean_variance or "target" in data.labels else 50
    if block_count and settings.subsample_count > 2 and not settings.uses_mean_variance:  # they are float32
        table_bytes = min(table_bytes, 80)
    fixed += table_bytes * context_count * gene_count
    counts, workspace = _get_bytes_per_effect(settings, cause_count, context_count)
    is_quantized = settings.uses_boosting and gene_count >= boosting.MIN_GENES_FOR_QUANTIZATION
    quantized, gram = gene_count**2 * is_quantized * (1 if is_cpu else 2), 4 * get_gram_size(gene_count)

    gradients = 4 * gene_count * min(effect_count, boosting.MAX_BATCH_SIZE) * settings.uses_boosting
    remaining = memory_limit - fixed - (4 * gene_count**2 + gram + quantized + gradients)
    if remaining >= (
        all_effects := effect_count * counts + min(effect_count * workspace, _MAX_WORKSPACE_BYTES)
    ):
        moments = (
            (12 if "target" in data.labels else 8) * context_count * gene_count * (1 + settings.shuffles)
        )
        grams, spare = (block_count - 1) * gram if block_count else gram, remaining - all_effects
        plan = MemoryPlan(
            True, False, effect_count, effect_count, gene_count * is_quantized, _MAX_WORKSPACE_BYTES
        )
        if settings.subsample_count <= 2 or not (block_count or subsampler.subsamples_per_task == 2):
            return plan
        can_spill = disk_bytes is not None and 0 < block_count * gram <= disk_bytes and spare >= gram
        spare = min(spare, _MAX_STREAMED_CACHE_BYTES) if can_spill and is_cpu else spare
        if spare >= grams:
            return replace(plan, cache_grams=True, recompute_moments=spare < grams + block_count * moments)
        if can_spill:
            return replace(
                plan,
                cache_grams=True,
                spill_grams=True,
                recompute_moments=spare < gram + block_count * moments,
            )
        return plan
    if (size := _floor_power_of_two(remaining // (counts + workspace))) >= _MIN_EFFECT_BATCH_SIZE:
        return MemoryPlan(True, False, size, size, gene_count * is_quantized, max(size * workspace, 1))

    row_bytes = 12 * gene_count + workspace  # an effect's correlations, its gradient and its masked row
    is_one_chunk = not block_count and len(subsampler.draw_subsamples(0)[0].samples) <= CHUNK_SAMPLE_COUNT
    for reserved in [quantized] * (is_one_chunk and is_cpu) + [0]:
        remaining = memory_limit - fixed - reserved
        # Half is for the counts, since each batch of effects makes the quantized copy again.
        row_count = min(_floor_power_of_two(remaining // (2 * max(row_bytes, counts))), _MAX_ROW_CHUNK_SIZE)
        if row_count >= (_MIN_EFFECT_BATCH_SIZE if reserved else min(effect_count, _MIN_EFFECT_BATCH_SIZE)):
            size = (remaining - row_count * row_bytes) // counts
            size = effect_count if size >= effect_count else _floor_power_of_two(size)
            return MemoryPlan(
                False, False, size, row_count, row_count * bool(reserved), max(row_count * workspace, 1)
            )
    required = fixed + _MIN_EFFECT_BATCH_SIZE * 2 * max(row_bytes, counts)
    operation = f"a run on {sample_count:,} samples, {gene_count:,} genes and {context_count:,} contexts"
    raise make_memory_error(
        required, memory_limit, operation, "keep fewer genes, such as the most variable ones"
    )


def _get_bytes_per_effect(settings: Settings, cause_count: int, context_count: int) -> tuple[int, int]:
    """Return the bytes for an effect's counts, and for the workspace of its tests."""
    labeling_count, subsample_count = 1 + settings.shuffles, settings.subsample_count
    dense_count = sum(estimator.candidates == "all" for estimator in settings.estimators)
    # Counts exist on the device, in the total and in a download; ranking them takes as much again.
    dense = cause_count * (
        dense_count * labeling_count * (3 if subsample_count < 256 else 4) + 3 * bool(dense_count)
    )
    sparse = (
        8
        * MAX_CANDIDATES
        * min(subsample_count, 255)
        * (len(settings.estimators) - dense_count)
        * labeling_count
    )
    workspaces = (
        test.bytes_per_cause * cause_count + test.bytes_per_context * context_count for test in settings.tests
    )
    return dense + sparse + 1024, max(workspaces, default=0)


def _floor_power_of_two(value: int) -> int:
    return 1 << (int(value).bit_length() - 1) if value > 0 else 0
