"""From a screen to the estimate and the p-value of every perturbation's effect on every gene."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from gpucausal._effects import composition
from gpucausal._effects.contrasts import Comparison, Contrasts
from gpucausal._effects.covariates import fit_covariates
from gpucausal._effects.design import MIN_COMPENDIUM_SIZE, Design, build_design
from gpucausal._effects.group_sums import GroupSums, compute_group_sums
from gpucausal._effects.null_models.cells import compare_cells
from gpucausal._effects.null_models.compendium import compare_compendium
from gpucausal._effects.null_models.replicates import compare_replicates
from gpucausal._effects.row_reader import RowReader, create_row_reader
from gpucausal.data.dataset import Dataset
from gpucausal.data.matrix.rows import read_pilot
from gpucausal.data.screens.missing import fill_absent_targets
from gpucausal.data.screens.normalization import fit_normalization
from gpucausal.dispatch import Device
from gpucausal.errors import InputError, format_name_list
from gpucausal.execution.executor import Executor
from gpucausal.resources.memory import check_memory_limit
from gpucausal.run_log import RunLog, Timer
from gpucausal.stats.tails import convert_gamma_to_score, convert_t_to_score

BYTES_PER_PAIR = 52  # the power sums, the errors and the sorted p-values
_DESCRIPTIONS = {
    "cells": "Each perturbation is tested by the permutation distribution of its samples and {}.",
    "replicates": "Each perturbation is compared with {} by a t test, with variances moderated across genes.",
    "compendium": "With one or two samples for each perturbation, a gene's noise is estimated from its "
    "spread over all perturbations. Effects are measured from {}.",
}


@dataclass(frozen=True, eq=False)
class MeasuredEffects:
    """Host arrays (perturbations, genes). The 95% interval is the estimate ± 1.96 errors.

    The estimate and the p-value are NaN for a pair that cannot be tested.
    """

    design: Design
    reader: RowReader
    estimates: np.ndarray
    errors: np.ndarray
    p: np.ndarray
    q: np.ndarray  # uninitialized: the caller chooses the family of tests, and calls `write_q_values`


@dataclass(frozen=True, eq=False)
class ScreenSums:
    design: Design
    reader: RowReader
    pilot: np.ndarray  # a few hundred rows of the input
    sums: GroupSums
    added_variances: np.ndarray  # see `fit_covariates`


def sum_screen(
    data: Dataset,
    executor: Executor,
    needs_single_targets: bool = False,
    copied_rows: np.ndarray | None = None,
) -> ScreenSums:
    """`data` has a target for every sample but the controls, and may hold counts and missing values."""
    device, run_log = executor.device, executor.run_log
    with run_log.time_stage(Timer.PREPARING):
        values = fill_absent_targets(data, run_log).values
        pilot = read_pilot(values)
        design = build_design(data, float((pilot == 0).mean()) > 0.3, needs_single_targets)
        shape = len(design.names), len(data.genes)
        operation = f"comparing {shape[0]:,} perturbations in {shape[1]:,} genes"
        check_memory_limit(
            BYTES_PER_PAIR * shape[0] * shape[1], executor.memory_limit, operation, "keep fewer genes"
        )
        reader = create_row_reader(values, pilot, fit_normalization(pilot, data.count_log_base), device)
        added_variances = np.zeros(shape[0])
        if data.covariates is not None:
            reader, added_variances = fit_covariates(reader, data.covariates, design, device)
    run_log.inputs |= {"perturbations": len(design.names), "design": design.kind}
    if design.is_additive:
        run_log.add_note(
            "Samples have several targets, so each target is compared with the samples that lack it."
        )
    elif not design.has_controls:
        run_log.add_note(
            "There are no controls, so the other perturbations are the background. An effect that most of "
            "them share cannot be seen. If some samples are controls, name their label with `control`."
        )
    with run_log.time_stage(Timer.SUMS):
        sums = compute_group_sums(reader, design.membership, executor, "Chunks of samples", copied_rows)
    return ScreenSums(design, reader, pilot, sums, added_variances)


def run_effect_tests(screen: ScreenSums, executor: Executor, max_p: float = 1.0) -> MeasuredEffects:
    """Test every pair. The results overwrite `screen.sums`. A p-value above `max_p` may be given as 1."""
    device, run_log, design, reader = executor.device, executor.run_log, screen.design, screen.reader
    if design.kind == "unreplicated":
        raise InputError(
            f"Each of the {len(design.names)} perturbations has one sample, and there are "
            f"{design.sizes[-1]} controls, so the noise cannot be estimated. That needs replicates, or at "
            f"least {MIN_COMPENDIUM_SIZE} perturbations."
        )
    background = f"the {design.sizes[-1]:,} controls" if design.has_controls else "the other perturbations"
    run_log.add_note(
        _DESCRIPTIONS[design.kind].format(background)
        + " All targets are fitted together, as additive." * design.is_additive
    )
    with run_log.time_stage(Timer.TESTS):
        is_target, term_count = (
            design.is_target.astype(bool).toarray(),
            0 if reader.covariates is None else reader.covariates.shape[1],
        )
        comparison = Comparison(
            device,
            design,
            screen.sums,
            device.upload(is_target),
            device.upload(screen.added_variances[:, None]),
            term_count,
        )
        contrasts = _compare_groups(comparison, reader, screen.pilot, run_log)
        estimates, errors, p, q = np.moveaxis(_test_contrasts(contrasts, reader.scales, max_p, device), -1, 0)
    if names := list(design.names[np.isinf(errors[:, :50]).all(axis=1) & np.isinf(errors).all(axis=1)]):
        run_log.left_out["untestable perturbations"] = names
        run_log.add_warning(
            f"{len(names):,} perturbations cannot be told from the covariates or from the targets that they "
            f"come with, and were not tested: {format_name_list(names)}."
        )
    return MeasuredEffects(design, reader, estimates, errors, p, q)


def _compare_groups(
    comparison: Comparison, reader: RowReader, pilot: np.ndarray, run_log: RunLog
) -> Contrasts:
    design, normalization = comparison.design, reader.normalization
    sensitivities = (
        composition.estimate_sensitivities(comparison, reader, normalization, pilot)
        if normalization
        else None
    )
    if design.kind == "replicates":
        contrasts = compare_replicates(comparison, reader.shifts, reader.scales)
    else:
        contrasts = (compare_cells if design.kind == "cells" else compare_compendium)(comparison)
    if sensitivities is None:
        return contrasts
    composition.remove_depth_shifts(comparison, contrasts, sensitivities.depth, reader.covariates)
    if names := list(
        design.names[
            composition.remove_composition_shifts(
                comparison, contrasts, sensitivities.abundance, reader.scales
            )
            != 0
        ]
    ):
        run_log.add_note(
            f"{len(names):,} perturbations change the total count enough to shift all normalized genes, and "
            f"that shift was removed: {format_name_list(names)}."
        )
    return contrasts


def _test_contrasts(contrasts: Contrasts, scales: np.ndarray, max_p: float, device: Device) -> np.ndarray:
    """Overwrite the contrasts, and return them on the host: estimates, errors and two-sided p-values."""
    xp, device_scales = device.xp, device.upload(scales)
    min_z = -special.ndtri(max_p / 2) * (1 - 1e-9)  # no normal score exceeds the statistic

    def score_rows(rows: slice) -> None:
        differences, errors, out = (
            contrasts.differences[rows],
            contrasts.errors[rows],
            contrasts.storage[rows],
        )
        z = abs(differences) / errors
        pairs = xp.nonzero(~(z < min_z)) if max_p < 1 else ...
        scores, z = xp.zeros_like(z), z[pairs]
        gamma = convert_gamma_to_score(xp, z, contrasts.skews[rows][pairs] * xp.sign(differences[pairs]))
        scores[pairs] = xp.minimum(gamma, convert_t_to_score(xp, z, contrasts.inverse_dfs[rows][pairs]))
        out[..., 0] = xp.where(xp.isfinite(errors), differences * device_scales, np.nan)
        out[..., 1], out[..., 2] = contrasts.interval_errors[rows] * device_scales, scores

    device.map_row_chunks(score_rows, contrasts.errors.shape)
    values = device.download(contrasts.storage)

    def convert_scores(rows: np.ndarray) -> None:
        rows[..., 2] = np.where(np.isnan(rows[..., 0]), np.nan, special.erfc(rows[..., 2] * 0.5**0.5))

    device.parallel_map(convert_scores, np.array_split(values, max(values.size >> 19, 1)))
    return values
