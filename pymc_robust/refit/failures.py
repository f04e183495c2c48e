"""A seed for each refit, and the counts, warnings and errors for refits that failed."""

from collections import Counter
from collections.abc import Sequence

from pymc_robust.numerics.arrays import Seed, generator
from pymc_robust.refusal import Refusal, listing, warn

MAX_FAILED = 0.1  # Failures are not at random, so dropping a larger share could bias the result.


def seeds(random_seed: Seed, count: int) -> list[int]:
    """One seed a refit, so that no result depends on which worker ran it."""
    return generator(random_seed).integers(2**63, size=count).tolist()


def count_failures(
    faults: Sequence[str | None], attempts: Sequence[int], requested: int, noun: str, advice: str
) -> dict[str, int]:
    """Count the refits for a result's attrs. Warn of any that failed; past a tenth, raise.

    `faults` and `attempts` have an entry for each refit that finished.
    """
    failed = Counter(fault for fault in faults if fault)
    if failed:
        reasons = listing((f"{fault} ({count})" for fault, count in failed.most_common()), 3)
        message = f"{failed.total()} of {len(faults)} {noun} failed, even when retried: {reasons}."
        if failed.total() > MAX_FAILED * len(faults):
            raise Refusal(f"{message} The limit is {MAX_FAILED:.0%}. {advice}")
        warn(f"{message} They are left out of the result. {advice}")
    if len(faults) < requested:
        warn(
            f"Interrupted: the result holds the {len(faults)} of {requested} {noun} that finished."
        )
    return {
        "refits_requested": requested,
        "refits_finished": len(faults),
        "refits_retried": sum(count > 1 for count in attempts),
        "refits_failed": failed.total(),
    }
