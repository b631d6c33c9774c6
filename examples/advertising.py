"""The whole analysis: inspect, split, fit, rank the factors, forecast, save and report."""

import numpy as np

import fastreg

rng = np.random.default_rng(0)
ads = {
    "TV": rng.uniform(0, 300, 200),
    "radio": rng.uniform(0, 50, 200),
    "newspaper": rng.gamma(2, 15, 200),
}
ads["sales"] = 3 + 0.045 * ads["TV"] + 0.19 * ads["radio"] + rng.normal(0, 1.7, 200)
print(fastreg.describe(ads), end="\n\n")

fit = fastreg.ols("sales ~ TV + radio + newspaper", ads, test=0.25)
print(fit, end="\n\n")
for row in fit.importance().to_pylist():
    print("{term:10} partial R² {partial_r2:.3f}   p {p:.2g}".format(**row))

# Newspapers add nothing. The same seed holds out the same rows, so the errors are comparable.
smaller = fastreg.ols("sales ~ TV + radio", ads, test=0.25)
print(f"\nHeld-out RMSE: {fit.test.rmse:.3f} with newspaper, {smaller.test.rmse:.3f} without")

smaller.save("sales.json")
(forecast,) = fastreg.load("sales.json").predict({"TV": 150, "radio": 30})
print(f"Forecast for TV 150 and radio 30: {forecast:.1f}")
smaller.report("sales.html", ads)
