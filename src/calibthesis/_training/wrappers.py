"""Forecasts and scores from a regressor inside a scikit-learn pipeline or search."""

from typing import Any

from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from calibthesis import metrics
from calibthesis.forecasts import Forecast


def predict_forecast(model: Any, X: Any, **options: Any) -> Forecast:
    """Returns the forecast for ``X`` of a regressor, or of the pipeline or search around one.

    Options such as ``levels`` go to the regressor's own ``predict_forecast``.

    Example:
        >>> from sklearn.linear_model import Ridge
        >>> from sklearn.pipeline import make_pipeline
        >>> from sklearn.preprocessing import StandardScaler
        >>> from calibthesis.quantile import MAQRRegressor
        >>> X = [[i] for i in range(20)]
        >>> pipeline = make_pipeline(StandardScaler(), MAQRRegressor(Ridge())).fit(X, range(20))
        >>> predict_forecast(pipeline, X)
        QuantileForecast(20 rows)
    """
    if hasattr(model, "predict_forecast"):
        return model.predict_forecast(X, **options)
    if isinstance(model, Pipeline):
        return predict_forecast(
            model[-1], model[:-1].transform(X) if len(model) > 1 else X, **options
        )
    check_is_fitted(model)
    if hasattr(model, "best_estimator_"):
        return predict_forecast(model.best_estimator_, X, **options)
    raise ValueError(f"model must have predict_forecast, or wrap one that has; {model!r} does not")


def check_scorer(model: Any, X: Any, y: ArrayLike) -> float:
    """Returns minus :func:`~calibthesis.metrics.check_score`, for scikit-learn's ``scoring=``.

    Example:
        >>> from sklearn.linear_model import Ridge
        >>> from sklearn.model_selection import GridSearchCV
        >>> from calibthesis.quantile import MAQRRegressor
        >>> grid = {"estimator__alpha": [1e-3, 1e6]}
        >>> search = GridSearchCV(MAQRRegressor(Ridge()), grid, scoring=check_scorer, cv=2)
        >>> search.fit([[i] for i in range(40)], list(range(40))).best_params_
        {'estimator__alpha': 0.001}
    """
    return -metrics.check_score(y, predict_forecast(model, X))
