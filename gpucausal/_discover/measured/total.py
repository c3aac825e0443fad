"""`total-effect`: an edge from a perturbed gene to each gene that its perturbation changes."""

import numpy as np
import pandas as pd

from gpucausal._discover.screen_analysis import PairScores, ScreenAnalysis
from gpucausal._effects.measurement import MeasuredEffects
from gpucausal.errors import format_name_list
from gpucausal.results.effects import ON_TARGET_LEVEL
from gpucausal.stats.multiple_testing import write_q_values

_MIN_P = 1e-300
_MIN_MAJORITY = 0.75  # of the targets that change in one direction, for the screen to have a direction


def score_total_effects(analysis: ScreenAnalysis, causes: pd.Index, is_effect: np.ndarray) -> PairScores:
    rows = analysis.design.names.get_indexer(causes)
    return build_scores(analysis, rows, is_effect, analysis.effects.p[rows])


def build_scores(
    analysis: ScreenAnalysis,
    rows: np.ndarray,
    is_effect: np.ndarray,
    p: np.ndarray,
    fractions: np.ndarray | None = None,
) -> PairScores:
    """Return the scores of the perturbations `rows`, for which `p` is overwritten.

    The false discovery rate is that of the edges alone. Beside the targets' own changes, which are certain to
    be found, it would admit several false edges where there is no true one. `fractions` is the part of each
    effect that the edge accounts for.
    """
    effects, genes = analysis.effects, analysis.target_genes[rows]
    p[np.flatnonzero(genes >= 0), genes[genes >= 0]] = p[:, ~is_effect] = np.nan
    q = np.empty_like(p)
    write_q_values(p, q, analysis.executor.device, analysis.fdr)
    saturated = np.nonzero(p < _MIN_P)
    ranks = np.negative(np.log10(np.maximum(p, _MIN_P, out=p), out=p), out=p)
    pairs = rows[saturated[0]], saturated[1]
    ranks[saturated] += abs(
        effects.estimates[pairs] / effects.errors[pairs] * (1 if fractions is None else fractions[saturated])
    )
    changes = _get_cause_changes(analysis, effects)[rows]

    def compute_effect_sizes(causes: np.ndarray, genes: np.ndarray) -> np.ndarray:
        return (
            effects.estimates[rows[causes], genes]
            / changes[causes]
            * (1 if fractions is None else fractions[causes, genes])
        )

    return PairScores(analysis.design.names[rows], ranks, compute_effect_sizes, q)


def _get_cause_changes(analysis: ScreenAnalysis, effects: MeasuredEffects) -> np.ndarray:
    """Return the change that each perturbation makes in its target, or the typical one if unclear."""
    genes = analysis.target_genes
    changes, p = (
        np.where(genes >= 0, array[np.arange(len(genes)), genes], np.nan)
        for array in (effects.estimates, effects.p)
    )
    is_clear = p < ON_TARGET_LEVEL
    known = changes[is_clear] if is_clear.any() else changes[np.isfinite(changes) & (changes != 0)]
    sign = 1 if (known > 0).sum() > (known < 0).sum() else -1
    typical = float(np.median(known[sign * known > 0])) if len(known) else -1.0
    if (sign * known > 0).sum() >= _MIN_MAJORITY * len(known):
        # Feedback can raise the transcript of a knocked-out gene, though less than overexpression would.
        is_clear &= (changes / typical > 0) | (changes / typical <= -1)
    is_single = ~analysis.design.names.isin(analysis.data.combinations)
    if names := list(analysis.design.names[~is_clear & is_single]):
        note = (
            f"{len(names):,} targets are not measured, or not clearly changed in the screen's direction: "
            f"{format_name_list(names)}. Their `effect_size` assumes the screen's typical change, "
            f"{typical:+.2g}."
        )
        analysis.executor.run_log.record_exclusion("targets without a clear change", names, note)
    return np.where(is_clear, changes, typical)
