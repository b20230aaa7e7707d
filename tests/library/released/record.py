"""Records what a release promises. In a checkout of it: PYTHONPATH=src python record.py FOLDER."""

import dataclasses
import inspect
import json
import lzma
import pickle
import re
import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.distributions import Independent, Laplace

import calibthesis
from calibthesis import (
    ClassForecast,
    GaussianForecast,
    JointDensityForecast,
    JointGaussianForecast,
    JointSampleForecast,
    cli,
    decisions,
    hdr,
    language,
    lbc,
    metrics,
    parametric,
    quantile,
    recalibrate,
    scoring,
    softmoe,
)

LEVELS = [0.1, 0.5, 0.9]
SAVED_WITH = {"group": ["--group", "site"], "time": ["--time", "day"]}


def public(modules):
    """Each public name, with what it stands for."""
    return {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in map(import_module, modules)
        for name in module.__all__
    }


def signatures(modules):
    """For each public name and member: its parameters, as name, kind and whether it is optional."""
    found = {}
    for path, value in public(modules).items():
        found[path] = _parameters(value)
        for owner in getattr(value, "__mro__", ()):
            if owner.__module__.startswith("calibthesis"):
                for member in [*vars(owner), *getattr(owner, "__dataclass_fields__", ())]:
                    if not member.startswith(("_", "set_")):
                        found[f"{path}.{member}"] = _parameters(getattr(value, member, None))
    return found


def _parameters(value):
    parameters = inspect.signature(value).parameters.values() if callable(value) else []
    return [[p.name, p.kind.name, p.default is not p.empty] for p in parameters]


def flags():
    """For each command and flag: how many values it takes, and whether it is required."""
    (commands,) = cli._parser()._subparsers._group_actions
    return {
        f"{name} {flag}": [action.nargs, action.required]
        for name, command in commands.choices.items()
        for action in command._actions
        for flag in action.option_strings or [action.dest]
    }


def problem():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=60), "kind": rng.choice(["a", "b"], 60)})
    Y = X[["x"]].to_numpy() + rng.normal(size=(60, 2))
    single = GaussianForecast(X.x, np.full(60, 0.5))
    joint = JointGaussianForecast(np.zeros((60, 2)), np.full((60, 2), 0.5))
    return X, Y, single, joint, torch.tensor(rng.random((200, 1, 4, 4)), dtype=torch.float32)


def class_problem():
    """Labels, and an overconfident forecast of them."""
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(600, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return labels, ClassForecast.from_logits(3 * logits)


def joint_draws():
    return JointSampleForecast(np.random.default_rng(0).normal(0, 0.5, (60, 12, 2)))


def joint_density():
    return JointDensityForecast(Independent(Laplace(torch.zeros(60, 2), 0.3), 1))


@torch.no_grad()
def use(name, stored):
    """The numbers that a stored object gives when it is put to its usual use."""
    X, Y, single, joint, images = problem()
    classes = class_problem()[1]
    logits, targets = torch.tensor(classes.probabilities[:9]).log().float(), torch.arange(9) % 3
    uses = {
        "Backtest": lambda: stored.model.predict_forecast(X),
        "CalibratedPruner": lambda: stored.run(images).logits,
        "ClassRecalibrator": lambda: stored.transform(classes[:9]),
        "ConformalBands": lambda: stored.predict(joint, 0.8),
        "ConformalRegions": lambda: stored.contains(Y, joint, 0.5),
        "ConformalSets": lambda: stored.predict(classes, 0.8),
        "DecisionRecalibrator": lambda: stored.transform(classes[:9]),
        "Inventory": lambda: stored.order(joint_draws()),
        "OnlineRecalibrator": lambda: stored.replay(Y[:, 1], single),
        "ProperLoss": lambda: stored(logits, targets),
        "PrunedOutput": lambda: stored.logits,
        "SequenceKernel": lambda: stored(torch.tensor([1, 2]), torch.tensor([[1, 2], [1, 0]])),
        "SoftMoE": lambda: stored(images[:2, 0]),
        "TemperatureScaler": lambda: stored.transform(Y),
        "ThresholdDecision": lambda: stored.decide(single),
        "VisionTransformer": lambda: stored(images[:9]),
    }
    if (kind := type(stored).__name__) in uses:
        return _numbers(uses[kind]())
    if isinstance(stored, scoring.Utility):
        count = stored.classes or 3
        return _numbers(stored.score(logits[:, :count], targets % count))
    if hasattr(stored, "predict_forecast"):
        return _numbers(stored.predict_forecast(X))
    if hasattr(stored, "transform") and ".hdr." in type(stored).__module__:
        return _numbers(stored.transform(joint_draws() if name == "of draws" else joint))
    return _numbers(stored.transform(single) if hasattr(stored, "transform") else stored)


def _numbers(result):
    if isinstance(result, ClassForecast):
        return result.probabilities
    if isinstance(result, calibthesis.JointForecast):
        return result.sample(2, 0)
    if isinstance(result, calibthesis.Forecast):
        return result.quantile(LEVELS)
    if dataclasses.is_dataclass(result):
        values = [getattr(result, field.name) for field in dataclasses.fields(result)]
        return np.hstack([value for value in values if isinstance(value, float | np.ndarray)])
    return np.asarray(result, dtype=float)


def objects():
    """One of each kind that a user could have stored, and one of each variant with other parts."""
    X, Y, single, joint, images = problem()
    labels, classes = class_problem()
    y, small = Y[:, 0], {"hidden_layers": (4,), "max_epochs": 3}
    network = quantile.NeuralQuantileRegressor(**small)
    vit = softmoe.VisionTransformer(4, 2, 3, num_experts=8, dim=8, depth=1, random_state=0)
    pruner = softmoe.CalibratedPruner(vit, rate=0.1).fit(images)
    resampling = hdr.HDRRecalibrator(method="resample").fit(Y, joint)
    embeddings = np.random.default_rng(0).normal(size=(3, 4))
    kinds = [
        single,
        joint,
        classes[:9],
        joint_draws(),
        joint_density(),
        calibthesis.QuantileForecast(single.quantile(LEVELS), LEVELS),
        calibthesis.SampleForecast(single.sample(9, 0)),
        metrics.calibration_test(y, single),
        metrics.diagnose(y, single, X),
        metrics.worst_group(y, single, X),
        network.fit(X, y),
        quantile.AutoQuantileRegressor(cv=2, max_epochs=2).fit(X, y.round()),
        quantile.MAQRRegressor(cv=2).fit(X, y),
        quantile.QuantileEnsemble(network, cv=2).fit(X, y),
        quantile.QuantileSearch(network, cv=2, criterion="check").fit(X, y),
        quantile.backtest(network, X, y),
        lbc.LbCRegressor(**small).fit(X, y),
        parametric.GaussianRegressor(**small).fit(X, Y),
        parametric.MixtureDensityRegressor(2, **small).fit(X, Y),
        recalibrate.ClassRecalibrator().fit(labels, classes),
        recalibrate.ConformalRecalibrator().fit(y, single),
        recalibrate.ConformalSets().fit(labels, classes),
        recalibrate.IsotonicRecalibrator().fit(y, single),
        recalibrate.OnlineRecalibrator(1, levels=LEVELS).update(y, single),
        recalibrate.TemperatureScaler().fit(y > 0, Y + Y[::-1]),
        decisions.DecisionRecalibrator().fit(labels, classes),
        decisions.Inventory(price=[5, 2], cost=[1, 1], budget=12),
        decisions.ThresholdDecision(0, miss=3),
        decisions.ThresholdDecision(0, miss=3).loss_gap(y, single),
        decisions.ThresholdRecalibrator().fit(y, single),
        hdr.ConformalBands().fit(Y, joint),
        hdr.ConformalRegions().fit(Y, joint),
        hdr.GaussianAdjuster().fit(Y, joint),
        hdr.HDRRecalibrator().fit(Y, joint),
        hdr.MarginalRecalibrator().fit(Y, joint),
        vit,
        pruner,
        pruner.run(images[:9]),
        softmoe.SoftMoE(4, 3),
        scoring.Brier(),
        scoring.ConvexSum(scoring.Shannon(), scoring.Brier(), weights=[1, 2]),
        scoring.DecisionUtility([[0, -1], [-4, 0]]),
        scoring.ICNN(3),
        scoring.MatrixEntropy(3),
        scoring.ProperLoss(scoring.Brier()),
        scoring.PseudoSpherical(3),
        scoring.Quadratic(3, rank=2),
        scoring.Shannon(),
        scoring.Spherical(),
        scoring.Tsallis(1.5),
        scoring.WeightedEntropy(3, weights=[1, 2, 3]),
        scoring.find_counterexample(2, G=lambda p: -(p**2).sum(-1), steps=5),
        language.BetaMixture(),
        language.ClusterEntropy([0, 0, 1]),
        language.GroupedEntropy([0, 1, 1], weights=[1, 2]),
        language.SequenceKernel(embeddings),
        language.Symmetric(scoring.Brier()),
    ]
    variants = {
        "resampling": resampling,
        "of draws": hdr.HDRRecalibrator().fit(Y, joint_draws()),
        "resampled forecast": resampling.transform(joint),
        "radial forecast": hdr.HDRRecalibrator().fit(Y, joint).transform(joint),
        "warped forecast": hdr.MarginalRecalibrator().fit(Y, joint).transform(joint),
        "conformal forecast": recalibrate.ConformalRecalibrator().fit(y, single).transform(single),
        "sets by class": recalibrate.ConformalSets(by_class=True).fit(labels, classes),
        "published Cali": quantile.NeuralQuantileRegressor.as_published("calibration", **small),
        "published LbC": lbc.LbCRegressor.as_published(**small),
        "cluster utility": language.cluster_utility(embeddings, clusters=2),
        "network utility": language.convex_network_utility(embeddings, rank=2),
        "semantic utility": language.semantic_utility(embeddings, rank=2),
    }
    for name in ("published Cali", "published LbC"):
        variants[name].fit(X, y)
    for method in ("temperature", "logistic", "matrix", "isotonic"):
        variants[method] = recalibrate.ClassRecalibrator(method).fit(labels, classes)
    return {type(kind).__name__: kind for kind in kinds} | variants


def forecast_command(folder, *arguments):
    """Runs ``calibthesis forecast`` in a folder of its own, and returns the quantiles written."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=130), "kind": rng.choice(["a", "b"], 130)})
    rows = rows.assign(day=pd.date_range("2024-01-01", periods=130), site=np.arange(130) % 3)
    rows.assign(y=rng.normal(rows.x))[:120].to_csv(folder / "train.csv", index=False)
    rows[120:].to_csv(folder / "new.csv", index=False)
    files = ["--new", folder / "new.csv", "--out", folder / "out.csv"]
    assert cli.main(["forecast", *map(str, [*arguments, *files])]) == 0
    return pd.read_csv(folder / "out.csv").filter(regex=r"^q0")


def main(folder):
    pages = "".join(page.read_text() for page in sorted(Path("book/api").glob("*.md")))
    modules = re.findall(r"automodule:: (\S+)", pages)
    shutil.copytree(
        "results/decisions", folder / "results", ignore=shutil.ignore_patterns("tables")
    )
    (folder / "modules.json").write_text(json.dumps(modules) + "\n")
    for name, table in {"signatures": signatures(modules), "flags": flags()}.items():
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in table.items()]
        (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    stored = {name: (pickle.dumps(kind), use(name, kind)) for name, kind in objects().items()}
    (folder / "pickles.xz").write_bytes(lzma.compress(pickle.dumps(stored)))
    for name, options in SAVED_WITH.items():
        with tempfile.TemporaryDirectory() as scratch:
            model, train = folder / "models" / f"{name}.model", Path(scratch, "train.csv")
            fitting = [train, "--target", "y", "--epochs", 2, "--save", model, *options]
            written = forecast_command(Path(scratch), *fitting)
            written.to_csv(model.with_suffix(".csv"), index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
