"""Where records end. Fields are pyarrow's business; this only keeps cuts out of quoted text."""

import re
from collections.abc import Iterator
from functools import cache

import numpy as np

_TAIL = 4096


def count(data: bytes, byte: bytes) -> int:
    """As `bytes.count`, but faster, and without holding the GIL."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == byte[0]))


class Records:
    """Follows pyarrow's rule that a quote opens only at the start of a field."""

    def __init__(self, delimiter: str, newline: bytes) -> None:
        self.delimiter, self.newline = delimiter, newline
        sep = re.escape(delimiter.encode())
        pad = rb"[ ]" if delimiter == "\t" else rb"[ \t]"
        body = rb'"(?:[^"]++|"")*+"'
        quoted = rb"(?<![^%b\r\n])%b" % (sep, body)
        literal = rb'(?<=[^%b\r\n])"' % sep
        blank = rb'(?<![^\r\n])(?:[%b \t\x1a]|""(?!"))++(?![^\r\n])' % sep
        self._closed = re.compile(rb'(?:[^"]++|%b|%b)*+' % (quoted, literal))
        self._record = re.compile(rb'(?:[^"\r\n]++|%b|")++' % quoted)
        # Whether such a quote closes a field or is plain text, what follows it is not quoted.
        self._anchor = re.compile(rb'[^%b\r\n" \t]"(?!")' % sep)
        self._quoted = re.compile(quoted)
        self._field_end = re.compile(rb"%b*(?:[%b\r\n]|\Z)" % (pad, sep))
        self._untidy = re.compile(rb"%b|(?<![^%b\r\n])%b*+(%b)" % (blank, sep, pad, body))
        self._blank_hint = re.compile(rb'%b[ \t"]*%b[%b \t"]*(?![^\r\n])' % (newline, sep, sep))
        self._padded_quote = re.compile(rb'%b%b+"' % (sep, pad))

    def __reduce__(self) -> tuple[object, tuple[str, bytes]]:
        return records_for, (self.delimiter, self.newline)

    def open_quote(self, data: bytes, end: int) -> int | None:
        """Where the quote that is still open at `end` begins, if one is."""
        last = data.rfind(b'"', 0, end)
        if last < 0:
            return None
        start = 0
        for anchor in self._anchor.finditer(data, max(0, last - _TAIL), last + 1):
            start = anchor.end()
        reached = self._closed.match(data, start, last + 1).end()  # type: ignore[union-attr]
        return reached if reached <= last else None

    def last_end(self, data: bytes) -> int:
        """Where the last whole record ends, or 0."""
        end = data.rfind(self.newline) + 1
        while (quote := self.open_quote(data, end)) is not None:
            end = data.rfind(self.newline, 0, quote) + 1
        return end

    def runaway_quote(self, data: bytes) -> int | None:
        """Where a quote begins that is never closed, or that a later line closes by accident."""
        for field in self._quoted.finditer(data):
            if self.newline in field[0] and not self._field_end.match(data, field.end()):
                return field.start()
        return self.open_quote(data, len(data))

    def may_have_blank_rows(self, data: bytes) -> bool:
        return bool(self._blank_hint.search(self.newline + data))

    def pads_quotes(self, data: bytes) -> bool:
        return bool(self._padded_quote.search(data))

    def tidied(self, data: bytes) -> bytes:
        """With rows of bare separators emptied, and no padding before quotes. Lines keep their numbers."""
        return self._untidy.sub(rb"\1", data)

    def line_offsets(self, data: bytes) -> Iterator[int]:
        """For each row of tidied data, how many lines come before it."""
        lines = position = 0
        for record in self._record.finditer(data):
            lines += data.count(self.newline, position, record.start())
            position = record.start()
            yield lines


records_for = cache(Records)
