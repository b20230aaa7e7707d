"""What six levels of intervals cost, beside the same network under squared error."""

from functools import partial

from _harness import measures, publish, side_by_side

from calibthesis.data.load import load_regression
from calibthesis.experiments.shared.point_losses import PointRegressor
from calibthesis.lbc import LbCRegressor


def fit(kind, X, y, seeds, **settings):
    for seed in seeds:
        kind(device="cpu", random_state=seed, **settings).fit(X, y)


def main():
    rows = []
    for name in ("concrete", "power"):
        X, y = load_regression(name)
        ways = {
            "the same 30 epochs": ([0], 3, {"max_epochs": 30}),
            "defaults, 3 seeds": (range(3), 1, {}),
        }
        for way, (seeds, repeats, settings) in ways.items():
            kinds = {"ours": LbCRegressor, "plain": PointRegressor}
            time = side_by_side(
                {k: partial(fit, kind, X, y, seeds, **settings) for k, kind in kinds.items()},
                repeats,
            )
            result = f"{time.ours:.1f} s ÷ {time.plain:.1f} s = {time.ours / time.plain:.1f}"
            rows.append((f"LbC ÷ ℓ2 on {name}, {way}", result))
    publish("lbc", [measures(*rows)], ["torch"])


if __name__ == "__main__":
    main()
