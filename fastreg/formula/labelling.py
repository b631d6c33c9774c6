"""The labels that helpers make: intervals, and choices among other labels."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ..columns import Labels, numbers_of, text_array, to_arrow
from ..values import convert, label_of
from .bins import bins_of
from .checking import is_condition, literal
from .comparing import Comparisons
from .helpers import CUTS, definition, operands
from .nodes import Node

if TYPE_CHECKING:
    from .evaluate import Evaluator


def labels_made(node: Node, evaluator: "Evaluator") -> Labels:
    xp = evaluator.xp
    if node.calls(*CUTS):
        bins = bins_of(node)
        return bins.of(evaluator.array(bins.x), Comparisons(evaluator).float_type(bins.x), xp)
    condition, *branches = operands(definition(node) or node)
    holds, (yes, no) = evaluator.array(condition), (_as_text(b, evaluator) for b in branches)
    is_yes = holds == 1
    codes = xp.where(is_yes, yes.codes, no.codes + len(yes.dictionary))  # type: ignore[operator]
    missing = xp.where(is_yes, evaluator.gaps(yes), evaluator.gaps(no)) | (holds != holds)
    dictionary = pa.concat_arrays([yes.dictionary, no.dictionary])
    return Labels(codes, dictionary, missing if bool(missing.any()) else None)


def _as_text(node: Node, evaluator: "Evaluator") -> Labels:
    """With codes, and one type of text."""
    backend, kind = evaluator.backend, pa.large_string()
    if (value := literal(node)) is not None:
        codes = backend.xp.zeros(evaluator.rows, np.int64)
        return Labels(codes, text_array([label_of(value)]).cast(kind))
    column = evaluator.unrounded(node)
    if isinstance(column, Labels):
        entries, codes = column.dictionary, column.codes
    else:
        values = backend.to_host(column.values)
        entries, codes = to_arrow(values == 1 if is_condition(node) else values), None
        entries = entries.view(column.time) if column.time else entries
    if codes is None:
        coded = entries.dictionary_encode(null_encoding="encode")
        entries, codes = coded.dictionary, backend.to_device(numbers_of(coded.indices).values)
    return Labels(codes.astype(np.int64), convert(entries, kind), evaluator.gaps(column))
