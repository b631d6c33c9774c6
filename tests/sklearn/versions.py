"""One spelling for parameters that scikit-learn has changed between its versions."""

from fastreg.sklearn import LogisticRegression

PARAMETERS = LogisticRegression().get_params()


def logistic(penalty, **options):
    if "penalty" in PARAMETERS:
        return LogisticRegression(penalty, **options)
    return LogisticRegression(**{"l1_ratio": float(penalty == "l1")} | options)
