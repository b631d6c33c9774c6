"""Every case, in the order in which they run."""

from importlib import import_module

from ..case import Case

# Dask comes last because its workers stay until the end.
_FAMILIES = """arrays parquet csv formulas mixed inference panels groups rolling penalised glm nls
clicks sklearn memory command untuned dask"""

CASES: list[Case] = [
    case for family in _FAMILIES.split() for case in import_module(f".{family}", __name__).CASES
]
