"""The ways of saving a forecast in a table. To add one, subclass ``Layout`` and list it here."""

from calibthesis.files.layouts._layout import Layout, NoForecastError, Roles
from calibthesis.files.layouts.gaussian import Gaussian
from calibthesis.files.layouts.long import Long
from calibthesis.files.layouts.long_classes import LongClasses
from calibthesis.files.layouts.point import Point
from calibthesis.files.layouts.probabilities import Probabilities
from calibthesis.files.layouts.quantiles import Quantiles
from calibthesis.files.layouts.samples import Samples
from calibthesis.files.layouts.top_label import TopLabel

# A row for each forecast, in order of preference. Classes are sought only if numbers are not found.
OF_NUMBERS: tuple[type[Layout], ...] = (Quantiles, Samples, Gaussian, Point)
OF_CLASSES: tuple[type[Layout], ...] = (TopLabel, Probabilities)
WIDE = (*OF_NUMBERS, *OF_CLASSES)
# Several rows for each forecast. These are tried first, as they change what a row is.
LONG = (LongClasses, Long)

__all__ = [
    "LONG", "OF_CLASSES", "OF_NUMBERS", "WIDE", "Layout", "Long", "NoForecastError", "Point",
    "Roles", "TopLabel",
]  # fmt: skip
