# Writes answers.json from policies.csv. It was run with R 4.5, MASS, nnet, statmod and sandwich.
data <- transform(read.csv("policies.csv"), share = events / w, shift = log(e) / 10, small = e / 100)
control <- glm.control(epsilon = 1e-15, maxit = 200)
cases <- list()

add <- function(family, link, target, make, shape = NULL, terms = "a + g", offset = NULL) {
  formula <- paste(target, "~", terms)
  whole <- as.formula(paste0(formula, if (!is.null(offset)) paste0(" + offset(", offset, ")")))
  dispersion <- if (family == "negative_binomial") 1
  if (is.null(make)) {
    fit <- do.call(MASS::glm.nb, list(whole, data, data$w, control = control, link = link))
  } else {
    chosen <- make(link)
    level <- chosen$linkfun(weighted.mean(data[[target]], data$w))
    start <- if (!startsWith(terms, "0")) c(level, 0, 0, 0)
    fit <- do.call(glm, list(whole, chosen, data, data$w, start = start, control = control))
    # R's errors use the weights from before its last step.
    fit <- do.call(glm, list(whole, chosen, data, data$w, start = coef(fit), control = control))
  }
  stopifnot(fit$converged, !fit$boundary)
  described <- summary(fit, dispersion = dispersion)
  cases[[length(cases) + 1]] <<- list(
    formula = formula, options = c(list(family = family, link = link), shape, offset = offset),
    coef = coef(fit), se = coef(described)[, 2], p = coef(described)[, 4],
    dispersion = described$dispersion, deviance = deviance(fit), null_deviance = fit$null.deviance,
    aic = fit$aic, theta = fit$theta, hc3 = sqrt(diag(sandwich::vcovHC(fit, "HC3"))),
    clustered = sqrt(diag(sandwich::vcovCL(fit, data$firm, "HC1")))
  )
}

tweedie <- function(power) function(link) {
  statmod::tweedie(power, c(log = 0, identity = 1, inverse = -1)[[link]])
}
negative <- function(link) MASS::negative.binomial(2.5, link)
named <- function(family) function(link) do.call(family, list(link = link))

for (link in c("logit", "probit", "cloglog")) {
  add("binomial", link, "share", named(binomial), offset = "shift")
}
add("binomial", "log", "share", named(binomial), terms = "e + g")
add("binomial", "identity", "share", named(binomial))
add("binomial", "cloglog", "share", named(binomial), terms = "0 + a", offset = "log(e)")
add("quasibinomial", "logit", "share", named(quasibinomial))
add("poisson", "log", "count", named(poisson), offset = "log(e)")
add("poisson", "log", "count", named(poisson), terms = "0 + a + e")
add("poisson", "identity", "count", named(poisson), offset = "e")
add("quasipoisson", "log", "count", named(quasipoisson))
for (link in c("log", "identity")) {
  add("negative_binomial", link, "count", negative, list(theta = 2.5), offset = "shift")
  add("negative_binomial", link, "count", NULL, offset = if (link == "log") "log(e)")
}
for (link in c("log", "identity", "inverse")) {
  add("gaussian", link, "amount", named(gaussian), offset = "small")
  add("gamma", link, "amount", named(Gamma))
  add("inverse_gaussian", link, "amount", named(inverse.gaussian), offset = "small")
  add("tweedie", link, "cost", tweedie(1.5), list(power = 1.5))
}
add("gamma", "log", "amount", named(Gamma), terms = "0 + a + e", offset = "shift")
add("tweedie", "log", "cost", tweedie(1.2), list(power = 1.2), offset = "log(e)")
add("tweedie", "log", "amount", tweedie(2.6), list(power = 2.6))
add("tweedie", "log", "amount", tweedie(-0.5), list(power = -0.5))

modes <- nnet::multinom(mode ~ a + g, data, w, reltol = 1e-16, maxit = 1000, Hess = TRUE)
modes <- list(coef = coef(modes), se = summary(modes)$standard.errors, aic = modes$AIC)
text <- function(x) jsonlite::toJSON(Filter(length, x), auto_unbox = TRUE, digits = I(10), na = "null")
writeLines(c(
  '{"multinomial":', text(modes), ',"cases":[', paste(sapply(cases, text), collapse = ",\n"), "]}"
), "answers.json")
