"""Fit a logistic regression, and judge it on held-out rows."""

import numpy as np

import fastreg

rng = np.random.default_rng(0)
age, region = rng.uniform(18, 80, 5000), rng.choice(["north", "south"], 5000)
log_odds = 2 - 0.06 * age + 0.8 * (region == "south")
visits = {"age": age, "region": region, "clicked": rng.logistic(size=5000) < log_odds}

fit = fastreg.glm("clicked ~ age + region", visits, family="binomial", test=0.2)
print(fit)

for kind in ("fit", "roc", "calibration"):
    fit.plot(kind, visits).savefig(f"clicks-{kind}.png")
