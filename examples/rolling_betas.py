"""Rolling betas for a panel of stocks, and then the price of their risk by Fama and MacBeth."""

import numpy as np
import pyarrow as pa

import fastreg

stocks, months = 300, 360
random = np.random.default_rng(0)
market = random.normal(0.006, 0.04, (months, 1))
true_beta = random.uniform(0.4, 1.6, stocks) + random.normal(0, 0.02, (months, stocks)).cumsum(0)
returns = true_beta * market + random.normal(0, 0.05, (months, stocks))
dates = np.arange("1995-01", months, dtype="M8[M]").astype("M8[D]")
panel = {
    "month": dates.repeat(stocks),
    "stock": np.tile(np.arange(stocks), months),
    "mkt": market.repeat(stocks),
    "ret": returns.ravel(),
}

# Each stock's beta in each month, from the five years up to it.
betas = fastreg.rolling(
    "ret ~ mkt", panel, window=60, min_rows=36, order="month", by="stock", stats="se"
)
print(betas)
betas.plot(0, 1, 2).savefig("betas.png")

# Each month's returns across stocks, against the betas that were known a month before.
known = {name: values[stocks:] for name, values in panel.items()}
known["beta"] = betas.coef[:-stocks, betas.names.index("mkt")]
by_month = fastreg.ols("ret ~ beta", pa.table(known).slice(35 * stocks), by="month")

# The premium is the mean of those slopes, with errors that allow for their autocorrelation.
slopes = {"month": by_month.keys["month"], "premium": by_month.coef[:, 1]}
print(f"\n{fastreg.ols('premium ~ 1', slopes, cov='hac', time='month', lags=6)}")
print(f"\nThe market's mean return in those months was {market[36:].mean():.4f}.")
