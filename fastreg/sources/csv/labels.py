"""Which labels are the same, which only look it, and which would merge if read as numbers."""

import threading
import unicodedata
from collections.abc import Iterable, Iterator

import pyarrow as pa

from ...columns import numbers_of, text_array
from ...errors import listing
from ...formula.nodes import name as name_node
from ..base import Observer
from ..scan import CsvOptions
from .reading import Reading, convert

# No-break spaces look like spaces, and those of no width like nothing.
_INVISIBLE = str.maketrans("\u00a0\u202f", "  ", "\u200b\ufeff")
# More labels than this are ids, whose case may count. More numbers than this are measurements.
_MOST_LABELS, _MOST_CODES = 16_000, 200_000
_MOST_SHOWN = 3


def normalised(labels: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    # Fixed-width exports pad with NULs as well as spaces.
    labels = pc.utf8_trim_whitespace(pc.utf8_rtrim(labels, "\0 "))
    if numbers_of(pc.string_is_ascii(labels)).values.all():
        return labels
    spaced = (label.translate(_INVISIBLE).strip() for label in labels.to_pylist())
    return text_array([unicodedata.normalize("NFC", label) for label in spaced])


def two_spellings(
    chunks: Iterable[pa.Array], reading: Reading, options: CsvOptions
) -> tuple[str, str] | None:
    """Two texts that are one number, such as 250.1 and 250.10."""
    known: dict[float, str] = {}
    for texts in map(pa.Array.unique, chunks):
        values, _ = convert(texts, reading, options)
        for text, value in zip(texts.to_pylist(), values.to_pylist(), strict=True):
            if value is not None and known.setdefault(value, text.strip()) != text.strip():
                return known[value], text.strip()
        if len(known) > _MOST_CODES:
            break
    return None


class SeenLabels(Observer):
    """The labels of each column so far, until there are too many. Threads share it."""

    def __init__(self) -> None:
        self._parts: dict[str, list[pa.Array]] = {}
        self._sizes: dict[str, int] = {}
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, pa.Array]:
        return {name: pa.concat_arrays(parts) for name, parts in self._parts.items()}

    def __setstate__(self, labels: dict[str, pa.Array]) -> None:
        SeenLabels.__init__(self)
        self._parts = {name: [array] for name, array in labels.items()}

    def add(self, name: str, labels: pa.Array) -> None:
        with self._lock:
            parts = self._parts.setdefault(name, [])
            if parts and len(parts[0]) > _MOST_LABELS:
                return
            # Trimming may have made some of a chunk's labels equal.
            parts.append(labels[: 2 * _MOST_LABELS].cast(pa.string()))
            if len(parts) > 16 or len(parts) == 1 or sum(map(len, parts)) > 8 * _MOST_LABELS:
                parts[:] = [pa.concat_arrays(parts).unique()]

    def merge(self, other: "SeenLabels") -> None:
        for name, labels in other._labels():
            self.add(name, labels)

    def news(self) -> Iterator[tuple[str, pa.Array]]:
        """The columns that have gained labels since this was last asked."""
        for name, labels in self._labels():
            if self._sizes.get(name) != len(labels):
                self._sizes[name] = len(labels)
                yield name, labels

    def columns(self) -> Iterator[tuple[str, list[str]]]:
        """Those with few enough labels that all are known."""
        return (
            (n, labels.to_pylist()) for n, labels in self._labels() if len(labels) <= _MOST_LABELS
        )

    def _labels(self) -> list[tuple[str, pa.Array]]:
        with self._lock:
            return [(n, pa.concat_arrays(self._parts[n]).unique()) for n in sorted(self._parts)]


def near_matches(name: str, labels: Iterable[str]) -> str | None:
    """A warning, if some labels differ only in case, width or a full stop at the end."""
    alike: dict[str, list[str]] = {}
    for label in labels:
        if folded := unicodedata.normalize("NFKC", label).casefold().rstrip(". "):
            alike.setdefault(folded, []).append(label)
    groups = sorted(sorted(group) for group in alike.values() if len(group) > 1)
    if not groups:
        return None
    shown = "; ".join(map(listing, groups[:_MOST_SHOWN]))
    if len(groups) > _MOST_SHOWN:
        shown += f"; and {len(groups) - _MOST_SHOWN:,} more sets"
    advice = "mend them in the file"
    if any(len({label.lower() for label in group}) < len(group) for group in groups):
        advice += f", or in a formula use lower({name_node(name)}) to ignore case"
    return (
        f"Column {name!r} has labels that nearly match, and are kept apart: {shown}. If they mean "
        f"the same, {advice}. If not, pass types={{{name!r}: 'text'}} to say so."
    )
