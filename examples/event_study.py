"""Half of 400 shops get a new till in one month. Estimate what it did to sales, month by month."""

import numpy as np
from matplotlib.figure import Figure

import fastreg

rng = np.random.default_rng(0)
shop, month = np.divmod(np.arange(400 * 12), 12)
treated, since = shop % 2, month - 5
lift = 0.8 * treated * np.clip(since + 1, 0, 3)
sales = rng.normal(50, 9, 400)[shop] + 3 * np.sin(month) + lift + rng.normal(0, 2, len(shop))
panel = {"shop": shop, "since": since, "treated": treated, "sales": sales}

fit = fastreg.ols("sales ~ i(since, treated, ref=-1) | shop + since", panel, cluster="shop")
print(fit)
print("No trend beforehand:", fit.wald(*fit.names[:4]))

months, table = [m for m in range(-5, 7) if m != -1], fit.conf_int()
figure = Figure(figsize=(6.4, 3.6), layout="constrained")
axes = figure.subplots()
axes.axhline(0, color="0.6", linewidth=1)
axes.axvline(-0.5, color="0.6", linewidth=1, linestyle="--")
axes.vlines(months, table["lower"], table["upper"])
axes.plot([*months, -1], [*fit.coef, 0], "o")
axes.set(xlabel="Months since the change", ylabel="Effect on sales, with 95% interval")
figure.savefig("event_study.png")
