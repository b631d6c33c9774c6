"""Compare three linear models and one nonlinear model of a growth curve that levels off."""

import fastreg

growth = {
    "t": list(range(1, 17)),
    "y": [4, 6.4, 8, 8.8, 9.22, 9.5, 9.7, 9.86, 10, 10.2, 10.32, 10.42, 10.5, 10.55, 10.58, 10.6],
}
fits = fastreg.ols(["y ~ t + t^2", "y ~ sqrt(t) + I(t^0.25)", "y ~ I(1/t)"], growth)
fits.append(fastreg.nls("y ~ a + b*exp(-r*t)", growth, start=["a", "b", "r"]))

for fit in fits:
    print(f"{fit.formula:26} R² {fit.r2:.4f}   AIC {fit.aic:6.1f}")

best = min(fits, key=lambda fit: fit.aic)
print(f"\n{best}")
best.plot("fit", growth).savefig("growth.png")
