"""Find the few columns that matter among many, with a cross-validated lasso."""

import numpy as np

import fastreg

rng = np.random.default_rng(0)
X = rng.normal(size=(500, 40))
data = {"X": X, "y": 3 * X[:, 0] - 2 * X[:, 7] + X[:, 21] + rng.normal(size=500)}

fit = fastreg.lasso("y ~ X", data, cv=5)
print(f"alpha {fit.alpha:.3g} keeps {np.count_nonzero(fit.coef[1:])} of 40 columns. The largest:")
for term in 1 + np.argsort(-abs(fit.coef[1:]))[:5]:
    print(f"{fit.names[term]:6} {fit.coef[term]:6.2f}")

fit.plot("path").savefig("path.png")
