"""What the estimators that use the targets share, and what each of them returns."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pkgutil import resolve_name

import numpy as np
import pandas as pd

from gpucausal._discover.estimators import ScreenEstimator
from gpucausal._effects.effect_sizes import compute_effect_sizes
from gpucausal._effects.measurement import run_effect_tests, sum_screen
from gpucausal._effects.row_reader import RowReader
from gpucausal.data.dataset import Dataset
from gpucausal.data.matrix.lazy import is_streamed
from gpucausal.data.matrix.rows import spread_indices
from gpucausal.data.screens.crossed_contexts import add_context_covariates
from gpucausal.execution.executor import Executor
from gpucausal.results.effects import ON_TARGET_LEVEL

_MAX_SAMPLE_VALUE_COUNT = 50_000_000
_MIN_SAMPLE_COUNT = 2000


@dataclass(frozen=True, eq=False)
class PairScores:
    """Host arrays (causes, genes)."""

    causes: pd.Index
    ranks: np.ndarray  # positive, and larger for a better pair; NaN where a pair is not scored
    compute_effect_sizes: (
        Callable[[np.ndarray, np.ndarray], np.ndarray] | None
    )  # None for the regression slope
    q: np.ndarray | None = None
    validation: pd.DataFrame | None = None  # method, top, precision: on the screen's own perturbations
    weights: pd.Series | None = None  # of a model's features


class ScreenAnalysis:
    """One pass over `data`, in which exactly the controls lack a target, serves all `estimators`.

    Only pairs up to the false discovery rate `fdr` are ranked exactly.
    """

    def __init__(
        self,
        data: Dataset,
        executor: Executor,
        estimators: Collection[ScreenEstimator],
        seed: int,
        needs_sizes: bool = False,
        fdr: float = 1.0,
    ) -> None:
        data = add_context_covariates(data, executor.memory_limit, executor.run_log)
        self.data, self.executor, self.seed, self.fdr = data, executor, seed, fdr
        copied_rows = self.sample_rows if is_streamed(data.values) else None
        screen = sum_screen(data, executor, needs_single_targets=True, copied_rows=copied_rows)
        self._sample_values = screen.sums.copied_values
        self.design, self.reader = screen.design, screen.reader
        if needs_sizes or any(estimator.causes == "unperturbed" for estimator in estimators):
            self.sizes = compute_effect_sizes(screen, executor)
        if any(estimator.causes == "perturbed" for estimator in estimators):
            self.effects = run_effect_tests(screen, executor, max(fdr, ON_TARGET_LEVEL))

    @cached_property
    def target_genes(self) -> np.ndarray:
        """For each perturbation, the index of its gene, or -1 if it has several or an unmeasured one."""
        return self.data.genes.get_indexer(self.design.names)

    @cached_property
    def sample_rows(self) -> np.ndarray:
        """The samples from which correlations are computed: all, unless there are very many."""
        return spread_indices(
            len(self.data.samples), max(_MAX_SAMPLE_VALUE_COUNT // len(self.data.genes), _MIN_SAMPLE_COUNT)
        )

    @cached_property
    def sample_reader(self) -> RowReader:
        """Reads `sample_rows`, in chunks that are small even when dense."""
        reader, rows = replace(self.reader, is_dense=True), self.sample_rows
        if (values := self._sample_values) is None:
            values = reader.values if len(rows) == len(self.data.samples) else reader.values[rows]
        return replace(
            reader,
            values=values,
            covariates=None if reader.covariates is None else reader.covariates[rows],
        )

    def score_pairs(self, estimator: ScreenEstimator, causes: pd.Index, is_effect: np.ndarray) -> PairScores:
        with self.executor.run_log.time_stage(estimator.timer):
            return resolve_name(estimator.function)(self, causes, is_effect)
