"""Break the engine in one way at a time, and check that a named test then fails.

    uv run python -m tests.benchmarks.mutations [name ...]

Each break is made in a copy of the package. The exit code counts those that no test finds.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from pymc_robust.engine.repairs import Repair

ROOT = Path(__file__).parents[2]


class Mutation(NamedTuple):
    """In a file of the package, `old` becomes `new`. `test` selects tests as `pytest -k` does."""

    file: str
    old: str
    new: str
    test: str


WITHOUT_REPAIRS = {
    Repair.RECENTRED: Mutation(
        "engine/influence/expansion.py",
        "white = white.moved(_error_of_mean(gradients, len(theta)))",
        "pass",
        "the_error_of_the_draws_mean_is_not_magnified",
    ),
    Repair.UNTEMPERED: Mutation(
        "engine/influence/expansion.py",
        "new = replace(old, frame=old.frame.moved(z),",
        "new = replace(old, frame=old.frame,",
        "a_centre_that_a_small_eta_has_moved_is_put_back",
    ),
    Repair.NO_SANDWICH: Mutation(
        "engine/influence/expansion.py",
        "reasons = find_degenerate(problem, frame, gradients, scores, simulated)",
        "reasons = {}",
        "a_group_with_no_events",
    ),
    Repair.REMEASURED: Mutation(
        "engine/influence/expansion.py",
        "over_adjusted(problem, posterior, found.scores, held, True)",
        "replace(posterior)",
        "widths_do_not_depend_on_the_learning_rate",
    ),
    Repair.DECOUPLED: Mutation(
        "engine/structure/problem.py",
        "return curvatures.within(self.blocks)",
        "return curvatures",
        "engel_has_hc3_less_its_bias",
    ),
    Repair.EXACT_STEPS: Mutation(
        "engine/influence/left_out.py",
        "steps[which[place]] = -free @ point",
        "pass",
        "clusters_of_high_leverage_are_really_left_out",
    ),
    Repair.INTEGRATED: Mutation(
        "engine/influence/expansion.py",
        "halves = split_in_halves(problem) if white.has_nuisance else []",
        "halves = []",
        "crossed_effects_are_not_inflated_by_monte_carlo_error",
    ),
    Repair.CROSSED_EFFECTS: Mutation(
        "engine/target/variability.py",
        "1 / (1 - np.clip(share, 0, MAX_LEVERAGE))",
        "1.0",
        "crossed_effects_that_absorb_half_of_each_residual",
    ),
    Repair.CANCELLATION: Mutation(
        "engine/target/variability.py",
        "np.maximum(values, floor)",
        "values.clip(0)",
        "a_two_way_sum_that_cancels",
    ),
    Repair.RANK: Mutation(
        "engine/target/floors.py",
        "matrix + unseen @ lack @ unseen.T",
        "matrix",
        "more_parameters_than_clusters",
    ),
    Repair.EFFECTS_WIDENED: Mutation(
        "engine/draws/group_effects.py",
        "    residuals *= factor - 1\n    return residuals, factor",
        "    return 0.0, 1.0",
        "effects_are_widened_by_the_noise_of_their_rows",
    ),
    Repair.SPACINGS: Mutation(
        "engine/stretch_route.py",
        "theta=edges.moved(self.theta)",
        "theta=self.theta",
        "a_lower_edge_has_the_quantiles_of_its_spacings",
    ),
    Repair.SUPPORT: Mutation(
        "engine/draws/stretch.py",
        "moved = inside_support(problem.objective, theta, shifts)",
        "moved = theta + shifts",
        "draws_do_not_cross_a_constraint_without_a_transform",
    ),
}

SLIPS = {
    "the prior's share is left out": Mutation(
        "engine/target/sandwich.py",
        "width=data.width + prior + degenerate",
        "width=data.width + degenerate",
        "the_prior_keeps_its_share",
    ),
    "the jackknife keeps its bias": Mutation(
        "engine/target/small_sample_matrix.py",
        "np.array([1 / bias, to_t / bias])",
        "np.array([bias**0, to_t])",
        "engel_has_hc3_less_its_bias",
    ),
    "the tails stay normal": Mutation(
        "engine/draws/stretch.py",
        "student_tails(stretched @ standard, dofs)",
        "(stretched @ standard)",
        "few_clusters_give_student_t_tails",
    ),
    "the stretch rotates the draws": Mutation(
        "engine/draws/stretch.py",
        "z @ power(whiten @ result.width @ whiten, 0.5)",
        "z @ np.linalg.cholesky(whiten @ result.width @ whiten).T",
        "a_linear_change_of_parameters",
    ),
    "the check ignores widths": Mutation(
        "engine/check/stretch.py",
        "failed &= off_centre | off_width |",
        "failed &= off_centre |",
        "a_stretch_must_move_each_quantity",
    ),
    "the check ignores centres": Mutation(
        "engine/check/stretch.py",
        "failed &= off_centre | off_width |",
        "failed &= off_width |",
        "a_stretch_must_move_each_quantity",
    ),
    "a curved posterior has no t factor": Mutation(
        "engine/target/curved.py",
        "0, wanted - modelled",
        "0, wanted[[0, 0]] - modelled",
        "clusters_get_a_t_interval",
    ),
    "a curved posterior loses the prior's share": Mutation(
        "engine/target/curved.py",
        "(1 + explained * change)",
        "(explained * (modelled + change))",
        "a_curved_target_keeps_the_priors_share",
    ),
    "refits that miss are called corrected": Mutation(
        "engine/refit_route.py",
        'Status.uncorrected("missed"), own)',
        "own, own)",
        "refits_that_fall_short_are_marked",
    ),
    "refits have no last stretch": Mutation(
        "engine/draws/last_stretch.py",
        "return bool(gain > strays and new.failed <= old.failed)",
        "return False",
        "refits_narrow_as_the_stretch_does",
    ),
    "one treated unit has no placebos": Mutation(
        "engine/target/small_sample_matrix.py",
        "np.where((real > 1 / 2) & np.isfinite(found), found, otherwise)",
        "0 * found + 1",
        "one_treated_state_has_the_placebos_interval",
    ),
    "a scale's interval is symmetric": Mutation(
        "engine/target/estimate.py",
        "return self.leaning(theta) if self.leaning else theta",
        "return theta",
        "the_upper_side_is_longer_by_the_lean",
    ),
    "a slope is lopsided": Mutation(
        "designs/lopsided.py",
        "side[at] *= np.interp(alike, ALIKE, [0, 1])",
        "pass",
        "the_slope_of_a_skewed_predictor",
    ),
    "a Deterministic decides the route": Mutation(
        "engine/check/stretch.py",
        "Quantities.of(fit, [p.name for p in fit.objective.parameters])",
        "Quantities.of(fit)",
        "a_deterministic_that_strays_is_marked_alone",
    ),
    "a Deterministic does not inherit a status": Mutation(
        "engine/status/rules.py",
        "statuses[name][rests] = status",
        "statuses[name][rests & (name in [p.name for p in fit.objective.parameters])] = status",
        "dependence_and_ties_are_marked",
    ),
}
MUTATIONS = WITHOUT_REPAIRS | SLIPS
FOLDERS = ["tests/methods/adjust", "tests/methods/sandwich", "tests/engine"]


def failure(mutation):
    """The first test that fails on a broken copy of the package, if any does."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("pymc_robust", "tests"):
            shutil.copytree(ROOT / name, Path(folder, name))
        for name in ("conftest.py", "pyproject.toml"):
            shutil.copy(ROOT / name, folder)
        file = Path(folder, "pymc_robust", mutation.file)
        file.write_text(file.read_text().replace(mutation.old, mutation.new))
        chosen = ["-m", "", "-k", mutation.test, *FOLDERS]
        command = [sys.executable, "-m", "pytest", "-xq", "-n0", *chosen]
        output = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    return next((line for line in output.splitlines() if line.startswith("FAILED")), None)


if __name__ == "__main__":
    survivors = 0
    for name in sys.argv[1:] or MUTATIONS:
        found = failure(MUTATIONS[name])
        survivors += found is None
        print(f"{name}: {found or 'NO TEST FAILS'}", flush=True)
    sys.exit(survivors)
