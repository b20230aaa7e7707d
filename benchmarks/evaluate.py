"""``metrics.evaluate`` beside uncertainty-toolbox, and its growth with the number of rows."""

from functools import partial

import numpy as np
import uncertainty_toolbox as toolbox
from _harness import measures, peak_megabytes, publish, side_by_side

from calibthesis import GaussianForecast, metrics


def problem(rows):
    rng = np.random.default_rng(0)
    mean, std = rng.normal(size=rows), rng.uniform(0.5, 2, rows)
    return mean, std, rng.normal(mean, 1.2 * std)


def ours(mean, std, y):
    return metrics.evaluate(y, GaussianForecast(mean, std))


def ours_with_groups(mean, std, y):
    return ours(mean, std, y), metrics.adversarial_group_calibration(y, GaussianForecast(mean, std))


def main():
    small, medium, large = problem(10_000), problem(100_000), problem(1_000_000)
    theirs = {}
    time = side_by_side(
        {
            "toolbox": lambda: theirs.update(toolbox.get_all_metrics(*small, verbose=False)),
            "ours": partial(ours, *small),
            "groups": partial(ours_with_groups, *small),
            "medium": partial(ours, *medium),
            "large": partial(ours, *large),
        },
        repeats=3,
    )
    report, scores = ours(*small), theirs["scoring_rule"]
    gap = max(abs(report.crps / scores["crps"] - 1), abs(report.check_score / scores["check"] - 1))
    table = measures(
        ("`get_all_metrics`, 10,000 rows", f"{time.toolbox:.2f} s"),
        ("`evaluate`, 10,000 rows", f"{time.ours:.3f} s"),
        ("Speed-up", f"{time.toolbox / time.ours:.0f}×"),
        ("Speed-up, adding `adversarial_group_calibration`", f"{time.toolbox / time.groups:.0f}×"),
        ("Relative difference in CRPS and check score", f"{gap:.0e}"),
        ("`evaluate`, a million rows", f"{time.large:.2f} s"),
        ("Time for a million rows ÷ time for 100,000", f"{time.large / time.medium:.1f}"),
        ("Peak allocation, a million rows", f"{peak_megabytes(partial(ours, *large)):.0f} MB"),
    )
    publish("evaluate", [table], ["numpy", "uncertainty-toolbox"])


if __name__ == "__main__":
    main()
