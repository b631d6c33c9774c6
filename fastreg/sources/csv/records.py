"""Where records end. Fields are pyarrow's business; this only keeps cuts out of quoted text."""

import re
from collections.abc import Iterator
from functools import cache

import numpy as np

_TAIL, _BYTES_IN_CACHE = 4096, 1 << 18
_SPARE_SPACES = re.compile(rb'("[^"]*+")|(?<![^\r\n]) ++| (?![^ \r\n])')


def count(data: bytes, byte: bytes) -> int:
    """As `bytes.count`, but faster, and without holding the GIL."""
    text, starts = np.frombuffer(data, np.uint8), range(0, len(data), _BYTES_IN_CACHE)
    return sum(int(np.count_nonzero(text[at : at + _BYTES_IN_CACHE] == byte[0])) for at in starts)


def single_spaced(data: bytes) -> bytes:
    """With one space between fields, and none at either end of a line."""
    pads = (b"  ", b"\n ", b"\r ", b" \n", b" \r")
    is_padded = b" " in (data[:1], data[-1:]) or any(pad in data for pad in pads)
    return _SPARE_SPACES.sub(rb"\1", data) if is_padded else data


class Records:
    """Follows pyarrow's rule that a quote opens only at the start of a field."""

    def __init__(self, delimiter: str, newline: bytes, is_one_column: bool) -> None:
        self.delimiter, self.newline, self._is_one_column = delimiter, newline, is_one_column
        sep = re.escape(delimiter.encode())
        pad = b"[%b]" % b" \t".replace(delimiter.encode(), b"")
        at_start, body = rb"(?<![^%b\r\n])" % sep, rb'"(?:[^"]++|"")*+"'
        quoted, literal = at_start + body, rb'(?<=[^%b\r\n])"' % sep
        one_line = at_start + rb'"(?:[^"\r\n]++|"")*+"'
        ends_field = rb"(?=%b*(?:[%b\r\n]|\Z))" % (pad, sep)
        # Where there is one column, "" is how a gap is written. \x1a ends a file from DOS.
        filler = rb"[%b \t\x1a]" % sep + (b"" if is_one_column else rb'|""(?!")')
        blank = rb"(?:%b)++(?![^\r\n])" % filler
        self._closed = re.compile(rb'(?:[^"]++|%b|%b)*+' % (quoted, literal))
        self._sound = re.compile(
            rb'(?:[^"]++|%b|%b|%b)*+' % (one_line, quoted + ends_field, literal)
        )
        self._record = re.compile(rb'(?:[^"\r\n]++|%b|")++' % quoted)
        # Whether such a quote closes a field or is plain text, what follows it is not quoted.
        self._anchor = re.compile(rb'[^%b\r\n" \t]"(?!")' % sep)
        self._untidy = re.compile(rb"(?<![^\r\n])%b|%b%b*+(%b)" % (blank, at_start, pad, body))
        self._first_blank, self._later_blank = re.compile(blank), re.compile(newline + blank)
        self._padded_quote = re.compile(rb'%b%b+"' % (at_start, pad))

    def __reduce__(self) -> tuple[object, tuple[str, bytes, bool]]:
        return records_for, (self.delimiter, self.newline, self._is_one_column)

    def count_lines(self, data: bytes) -> int:
        return count(data, self.newline) + (not data.endswith(self.newline))

    def open_quote(self, data: bytes, end: int) -> int | None:
        """Where the quote that is still open at `end` begins, if one is."""
        last = data.rfind(b'"', 0, end)
        if last < 0:
            return None
        start = 0
        for anchor in self._anchor.finditer(data, max(0, last - _TAIL), last + 1):
            start = anchor.end()
        return _stop(self._closed, data, start, last + 1)

    def last_end(self, data: bytes) -> int:
        """Where the last whole record ends, or 0."""
        end = data.rfind(self.newline) + 1
        while (quote := self.open_quote(data, end)) is not None:
            end = data.rfind(self.newline, 0, quote) + 1
        return end

    def runaway_quote(self, data: bytes) -> int | None:
        """Where a quote begins that is never closed, or that a later line closes by accident."""
        return None if self._is_regular(data) else _stop(self._sound, data, 0, len(data))

    def _is_regular(self, data: bytes) -> bool:
        """Whether quotes pair up at the edges of fields. Far quicker than following each one."""
        text = np.frombuffer(b"\n" + data + b"\n", np.uint8)
        quotes = np.flatnonzero(text == ord('"'))
        is_edge = np.zeros(256, bool)
        is_edge[list(f'{self.delimiter}"\r\n'.encode())] = True
        opening, closing = text[quotes[::2] - 1], text[quotes[1::2] + 1]
        return len(quotes) % 2 == 0 and bool(is_edge[opening].all() and is_edge[closing].all())

    def may_have_blank_rows(self, data: bytes) -> bool:
        return bool(self._first_blank.match(data) or self._later_blank.search(data))

    def pads_quotes(self, data: bytes) -> bool:
        return (b' "' in data or b'\t"' in data) and bool(self._padded_quote.search(data))

    def tidied(self, data: bytes) -> bytes:
        """With rows of bare separators emptied, and no padding before quotes. No line is lost."""
        return self._untidy.sub(rb"\1", data)

    def line_offsets(self, data: bytes) -> Iterator[int]:
        """For each row, how many lines come before it."""
        data, lines, position = self.tidied(data), 0, 0
        for record in self._record.finditer(data):
            lines += data.count(self.newline, position, record.start())
            position = record.start()
            yield lines


def _stop(pattern: re.Pattern[bytes], data: bytes, start: int, end: int) -> int | None:
    """Where a pattern stops matching, if that is before the end."""
    match = pattern.match(data, start, end)
    return match.end() if match and match.end() < end else None


@cache
def records_for(delimiter: str, newline: bytes, is_one_column: bool) -> Records:
    return Records(delimiter, newline, is_one_column)
