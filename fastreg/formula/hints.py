"""What to write in place of habits from R, patsy, pandas and Stata.

A function is offered by its spelling only where letters were dropped or swapped: `log` for `lag`
would quietly fit another model.
"""

import re
from collections.abc import Collection
from difflib import get_close_matches
from string import Template

from ..errors import FormulaError
from .nodes import Node, name

RANDOM_EFFECTS = (
    "There are no random effects. Other models for grouped rows are fixed effects, as in "
    "'y ~ x | g', and errors clustered with cluster='g'."
)
_LAGS = (
    "A formula sees one row at a time, so it has no lags, leads or differences. Add the column "
    "to the data first, as in df.sort_values('time').groupby('unit')['$x'].shift(1)."
)
_AGGREGATES = "A formula sees one row at a time. Write the number"
# $x is the first argument, and $y the second.
_ADVICE = {
    "as.factor as_factor as.character as.ordered ordered Categorical str": "Write C($x).",
    "relevel fct_relevel": "Write C($x, ref=$y).",
    "offset": 'Take it out of the formula, and pass offset="$x" to glm. For ols, write I(y - $x).',
    "lag lead L l F f D d diff shift pct_change lagged": _LAGS,
    "Q": "Put the name in backticks: $quoted.",
    "s te ti t2 lo cr cc rcs pspline spline mSpline": (
        "There are no penalised or other smooths. The splines here have a fixed df, "
        "as in ns($x, df=4) or bs($x, df=5)."
    ),
    "cbind": (
        'For successes and failures, write "I($x/($x + $y)) ~ ..." with weights="$x + $y" and '
        'family="binomial". For several targets of ols, write "$x + $y ~ ...".'
    ),
    "Surv strata": "There are no survival models.",
    "Error re": RANDOM_EFFECTS,
    "cluster": 'Take it out of the formula, and pass cluster="$x".',
    "fe absorb": "Absorbed effects follow a bar, as in 'y ~ x | $x'.",
    "sw csw sw0 csw0": "Pass a list of formulas.",
    "interaction": "Write $x:$y, with C() round a column of numbers.",
    "where if_else fifelse iif case_when": "Write ifelse(condition, yes, no).",
    "is.na isna isnull isnan is.nan": "Write is_null($x).",
    "notna notnull complete.cases": "Write not is_null($x).",
    "fillna fill_null replace_na nvl ifnull": "Write coalesce($x, $y).",
    "nan_to_num": "Write coalesce($x, 0).",
    "standardize standardise zscore": "Write scale($x), which uses the sample's sd, as R does.",
    "centre demean": "Write center($x).",
    "mean": f"{_AGGREGATES}, or center($x) for $x less its mean.",
    "sd std var": f"{_AGGREGATES}, or scale($x) for $x standardised.",
    "median sum quantile cumsum rank": f"{_AGGREGATES}, or add a column to the data.",
    "pmax maximum max greatest": "For the greater in each row, write clip($x, lower=$y).",
    "pmin minimum min least": "For the lesser in each row, write clip($x, upper=$y).",
    "pow power": "Write $x^$y.",
    "square": "Write $x^2.",
    "ln": "Write log($x).",
    "absolute fabs": "Write abs($x).",
    "logit qlogis": "Write log($x/(1 - $x)).",
    "round rint": "Write floor($x + 0.5), which rounds halves up.",
    "as.numeric as.integer as.double float int": (
        "Numbers need no cast. For a condition as 0 or 1, write I(1*(a > b))."
    ),
    "tolower": "Write lower($x).",
    "wday weekdays dayofweek day_of_week": "Write weekday($x), in which Monday is 0.",
    "ntile": "Write qcut($x, $y).",
    "isin": "Write $x in [...].",
    "between": "Write low <= $x <= high.",
}
_BY_FUNCTION = {word: advice for words, advice in _ADVICE.items() for word in words.split()}
_MODULE = re.compile(r"(np|numpy|pd|pandas|pl|math|patsy|scipy|stats|special)\.")


def unknown_function(node: Node, known: Collection[str]) -> FormulaError:
    function, args = str(node.value), _unnamed(node.args)
    while module := _MODULE.match(function):
        function = function[module.end() :]
    owner, _, method = function.rpartition(".")
    if owner and function not in _BY_FUNCTION:  # A method of pandas, such as x.shift(1).
        function, args = method, [name(owner.removesuffix(".str")), *args]
    with_its_letters = [each for each in known if set(function) <= set(each)]
    if alike := [each for each in known if function.lower() == each and each != "i"]:
        meant = Node("call", tuple(args) if owner else node.args, alike[0])
        advice = f"Did you mean {alike[0]!r}? Write {meant}."
    elif function in _BY_FUNCTION:
        advice = _filled(_BY_FUNCTION[function], args)
    elif args and args[0].op == "text":
        advice = "Quoted text is not a term. Put backticks round a column's name."
    elif slips := get_close_matches(function, with_its_letters, 1, 0.65):
        advice = f"Did you mean {slips[0]!r}?"
    else:
        advice = f"The functions are {', '.join(sorted(known, key=str.lower))}."
    return node.error(f"There is no function {node.value!r} here. {advice}")


def _unnamed(args: tuple[Node, ...]) -> list[Node]:
    return [arg.args[0] if arg.op == "keyword" else arg for arg in args]


def _filled(advice: str, args: list[Node]) -> str:
    x, y = (*(f"({a})" if a.op in ("+", "-") else str(a) for a in args), "...", "...")[:2]
    quoted = f"`{args[0].value}`" if args and args[0].op == "text" else "`a name`"
    return Template(advice).substitute(x=x, y=y, quoted=quoted)


def check_name(node: Node, columns: Collection[str]) -> None:
    """Of a name that no column has. The nearest name to `L.price` is `price`, which is wrong."""
    text = str(node.value)
    prefix, _, rest = text.partition(".")
    if text in ("NA", "NaN", "nan", "np.nan", "None", "NULL", "null"):
        advice = "To test for a gap, write is_null(x)."
    elif text in ("np.pi", "np.inf", "math.pi", "math.inf"):
        advice = f"Write {rest}."
    elif text in ("EntityEffects", "TimeEffects"):
        advice = "Absorbed effects follow a bar, as in 'y ~ x | firm + year'."
    elif rest in columns and re.fullmatch("[LFDlfd][0-9]*", prefix):
        advice = _filled(_LAGS, [name(rest)])
    elif rest in columns and prefix == "i":
        advice = f"Write C({name(rest)})."
    elif prefix in columns and re.fullmatch(r"(dt\.)?(year|quarter|month|day|weekday|hour)", rest):
        advice = f"Write {rest.removeprefix('dt.')}({name(prefix)})."
    else:
        return
    raise node.error(f"The data has no column {text!r}. {advice}")


def check_coding(category: Node) -> None:
    """Of `C(g, ...)`, whose second argument in patsy and R is a scheme of contrasts."""
    for option in category.args[1:2]:
        if option.op in ("name", "call"):
            is_treatment = str(option.value).lower().endswith("treatment")
            levels = _unnamed(option.args) if is_treatment else []
            advice = _filled("Write C($x, ref=$y).", [category.args[0], *levels])
            raise option.error(f"Each level is compared with a reference level. {advice}")


def check_key(node: Node) -> None:
    """Elsewhere `firm + year` means two clusters and `firm^year` their pairs: never a number."""
    columns = [part for part in node.walk() if part.op not in ("+", "-", "*", "/", "^", ":")]
    if node.args and all(part.op == "name" for part in columns) and columns[1:]:
        raise node.error(
            f"For several columns, give a list: {node.names()}. "
            f"For one key that is computed from them, write I(...)."
        )


def not_a_term(node: Node) -> FormulaError:
    advice = "To compute with columns, write I(...)."
    is_of_columns = all(arg.op == "name" or arg.calls("C", "factor") for arg in node.args)
    if node.op in ("/", "in") and is_of_columns:
        first, second = node.args
        advice = f"For {first} within {second}, write {second}:{first}."
        if node.op == "/":
            nested = f"{first} + {first}:{second}"
            advice = f"For the ratio, write I({node}). For {second} within {first}, write {nested}."
    return node.error(f"{node} is not a term. {advice}")
