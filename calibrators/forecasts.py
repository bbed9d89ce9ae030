"""From statsforecast's own frames to a fan chart and a report, with no reshaping."""

import numpy as np
import pandas as pd
from statsforecast import StatsForecast
from statsforecast.models import SeasonalNaive

from conformal import ForecastCalibrator, plots

rng = np.random.default_rng(0)
days, shops = pd.date_range("2024-01-01", periods=140), [f"shop {i}" for i in range(40)]
weekly = 1 + 0.3 * np.sin(2 * np.pi * days.day_of_week.to_numpy() / 7)
demand = rng.lognormal(4, 1, (40, 1)) * weekly * rng.lognormal(0, 0.1, (40, 140))
sales = pd.DataFrame(
    {"unique_id": np.repeat(shops, 140), "ds": np.tile(days, 40), "y": demand.ravel()}
)

model = StatsForecast([SeasonalNaive(season_length=7)], freq="D")
backtest = model.cross_validation(df=sales[sales.ds <= days[83]], h=14, n_windows=3, step_size=14)
calibrator = ForecastCalibrator([0.2, 0.05], forecast="SeasonalNaive").fit(backtest)

for today in days[83:-14:7]:
    known = sales[sales.ds <= today]
    bands = calibrator.update(known).issue(model.forecast(df=known, h=14))

print(calibrator.update(sales).report())
plots.fan(bands, "shop 0", history=sales).figure.savefig("fan.png")
