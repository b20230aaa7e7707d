import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from calibthesis import JointGaussianForecast
from calibthesis.experiments.hdr.rollout import predict
from calibthesis.experiments.quantile import maqr
from calibthesis.experiments.shared.fitting import Table


class Member:
    def __init__(self, mean, std):
        self.forecast = JointGaussianForecast([mean], [std])

    def predict_forecast(self, X):
        return self.forecast


def test_an_ensembles_gaussian_has_the_mixtures_moments():
    members = [Member([0, 1], [1, 2]), Member([4, 1], [1, 0.5])]
    gaussian, mixture = (predict(members, None, as_gaussian) for as_gaussian in (True, False))
    samples = mixture.sample(100_000, 0)[0]
    assert_allclose(gaussian.mean[0], samples.mean(axis=0), atol=0.03)
    assert_allclose(gaussian.std[0], samples.std(axis=0), atol=0.03)


def test_the_scripts_mean_network_skips_its_second_layer(rng):
    x = rng.normal(size=(5, 3))
    network = maqr.MeanModel()._make_mlp(x, 1, rng).double()
    a, b, c, d, e, f = (p.detach().numpy()[0] for p in network.parameters())
    first = (x @ a + b).clip(0)
    expected = (first + (first @ c + d).clip(0)) @ e + f
    assert_allclose(network(torch.tensor(x)[None])[0].detach(), expected)


def test_the_scripts_quantile_model_trains_in_the_units_given(rng):
    x, y = rng.normal(5, 3, (20, 2)), rng.normal(0, 0.01, 20)
    member = maqr.QuantileModel()._make_member(x, y, None)
    assert_allclose(np.sort(np.r_[member.y, member.y_validation]), np.sort(y))
    assert np.r_[member.x, member.x_validation].mean(axis=0) == pytest.approx(x.mean(axis=0))


def test_no_version_of_maqr_sees_a_test_target(rng):
    X, y = pd.DataFrame(rng.normal(size=(90, 2))), rng.normal(size=90)
    split = np.split(np.arange(90), [50, 80])

    def run(title, trials):
        return {key: trial() for key, trial in trials.items()}

    first, second = (
        maqr.forecasts(run, {"data": Table(X, target, [split])}, list(maqr.VERSIONS), 0, 1, "cpu")
        for target in (y, np.r_[y[:80], y[80:] + 100])
    )
    for key, forecast in first.items():
        assert_allclose(forecast.quantiles, second[key].quantiles)
