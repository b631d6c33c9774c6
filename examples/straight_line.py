"""Fit a line to seven houses, price an eighth, and draw the fit."""

import fastreg

houses = {
    "square_feet": [150, 200, 250, 300, 350, 400, 600],
    "price": [6450, 7450, 8450, 9450, 11450, 15400, 18450],
}
fit = fastreg.ols("price ~ square_feet", houses)
print(fit)

(forecast,) = fit.predict_interval({"square_feet": 700}).to_pylist()
print(
    "At 700 square feet: {prediction:,.0f} (95%: {lower:,.0f} to {upper:,.0f})".format(**forecast)
)

fit.plot("fit", houses).savefig("houses.png")
