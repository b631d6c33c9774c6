"""Price a book of policies: claim frequency, severity, and the pure premium in two ways."""

import numpy as np

import fastreg

rng, n = np.random.default_rng(0), 40_000
age, car_age = rng.uniform(18, 85, n), rng.integers(0, 20, n)
region, exposure = rng.choice(["city", "rural", "town"], n), rng.uniform(0.1, 1, n)
rate = 0.12 * np.exp(1.2 * np.exp((18 - age) / 8) + 0.4 * (region == "city"))
claims = rng.poisson(exposure * rate * rng.gamma(2, 1 / 2, n))  # Drivers differ in unseen ways.
cost = rng.gamma(1.5 * claims, 2000 * np.where(car_age < 3, 1.4, 1) / 1.5)
book = {
    "age": age,
    "car_age": car_age,
    "region": region,
    "exposure": exposure,
    "claims": claims,
    "cost": cost,
}
driver, car = "ns(age, df=4) + region", "cut(car_age, [-1, 2, 9, 20])"

frequency = fastreg.glm(
    f"claims ~ {driver}", book, family="negative_binomial", offset="log(exposure)"
)
severity = fastreg.glm(
    f"I(cost / claims) ~ {car}", book, family="gamma", weights="claims", where="claims > 0"
)
premium = fastreg.glm(
    f"I(cost / exposure) ~ {driver} + {car}", book, family="tweedie", power=1.4, weights="exposure"
)
print(frequency, severity, premium, sep="\n\n")

quotes = {
    "age": [20, 45, 45, 70],
    "car_age": [10, 1, 10, 5],
    "region": ["city", "town", "town", "rural"],
    "exposure": [1, 1, 1, 1],
}
in_two_parts = frequency.predict(quotes) * severity.predict(quotes)
direct = premium.predict_interval(quotes, "confidence").to_pylist()
print("\nA year's pure premium")
for row, (product, found) in enumerate(zip(in_two_parts, direct, strict=True)):
    print(
        f"age {quotes['age'][row]}, car {quotes['car_age'][row]:2}, {quotes['region'][row]:5}",
        f"frequency x severity {product:5,.0f}",
        "Tweedie {prediction:5,.0f} ({lower:,.0f} to {upper:,.0f})".format(**found),
        sep="   ",
    )
print(f"Premiums cover {premium.predict(book) @ exposure / cost.sum():.1%} of the book's claims.")
