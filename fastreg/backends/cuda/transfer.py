"""Moving arrays to and from a GPU. Each thread has its own stream, so its work overlaps others'."""

import threading
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, cycle
from math import prod
from typing import Any

import cupy
import cupyx
import numpy as np
import pyarrow as pa

from ...columns import Array, Run
from ...machine import in_parallel
from .launching import blocks_for

SLOT_BYTES, _SLOTS = 8 << 20, 2
_MOST_COPIERS = 8
_ALIGNMENT = 256
_NO_MEMORY = 2  # cudaErrorMemoryAllocation


@dataclass(frozen=True)
class _Scattered:
    """Stands for a two-dimensional array, each of whose rows is somewhere of its own."""

    rows: Sequence[pa.Buffer]
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, run: Run) -> "_Scattered":
        is_arrow = isinstance(run.parts[0], pa.Buffer)
        return cls(run.parts if is_arrow else list(map(pa.py_buffer, run.parts)), run.dtype)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.rows[0].size // self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return len(self.rows) * int(self.rows[0].size)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, at: int | slice) -> Array:
        if isinstance(at, slice):
            return _Scattered(self.rows[at], self.dtype)
        return np.frombuffer(self.rows[at], self.dtype)

    def copies(self, start: int) -> Array:
        """For `gather`, to put the rows end to end from `start`."""
        size, table = self.rows[0].size, np.empty((len(self.rows), 3), np.int64)
        table[:, 0], table[:, 1] = [row.address for row in self.rows], size
        table[:, 2] = range(start, start + self.nbytes, size)
        return table


class Lane:
    """A stream, and a ring of pinned slots through which arrays cross the bus."""

    def __init__(self) -> None:
        # Lanes overlap each other, but keep order with the default stream, where callers work.
        self.stream = cupy.cuda.Stream(non_blocking=False)
        self._slots: Iterator[tuple[Array, Any]] | None = None

    def upload(self, given: Sequence[Array | Run]) -> list[Array]:
        """Copies in the stored types and orders, in one allocation. The call does not wait.

        A run comes back as a two-dimensional array, in Fortran's order.
        """
        flipped = [
            isinstance(a, Run) or (a.ndim == 2 and abs(a.strides[0]) < abs(a.strides[1]))
            for a in given
        ]
        arrays = [
            _Scattered.of(a) if isinstance(a, Run) else a.T if flip else a
            for a, flip in zip(given, flipped, strict=True)
        ]
        sizes = (a.nbytes + -a.nbytes % _ALIGNMENT for a in arrays)
        *starts, size = accumulate(sizes, initial=0)
        memory = cupy.empty(size, np.uint8)
        placed = zip(arrays, starts, strict=True)
        self._send([piece for a, start in placed for piece in _pieces(a, start)], memory)
        typed = {dtype: memory.view(dtype) for dtype in {a.dtype for a in arrays}}
        copies = []
        for a, start, flip in zip(arrays, starts, flipped, strict=True):
            first = start // a.dtype.itemsize
            copy = typed[a.dtype][first : first + prod(a.shape)]
            copy = copy if len(a.shape) == 1 else copy.reshape(a.shape)
            copies.append(copy.T if flip else copy)
        return copies

    def download(self, source: Array, target: Array) -> None:
        """Between flat arrays."""
        slot, copied = self._next_slot()
        copied.synchronize()
        staged = slot.view(source.dtype)
        for start in range(0, len(source), len(staged)):
            part = source[start : start + len(staged)]
            target[start : start + len(part)] = part.get(out=staged[: len(part)])

    def _send(self, pieces: list[tuple[Array, int]], memory: Array) -> None:
        ends = [start + piece.nbytes for piece, start in pieces]
        done = 0
        while done < len(pieces):
            slot, copied = self._next_slot()
            copied.synchronize()  # Its last copy may still be reading it.
            first = pieces[done][1]
            stop = bisect_right(ends, first + len(slot))
            _stage(pieces[done:stop], first, slot)
            done, end = stop, ends[stop - 1]
            memory[first:end].set(slot[: end - first], self.stream)
            copied.record(self.stream)

    def _next_slot(self) -> tuple[Array, Any]:
        if self._slots is None:
            slots = [cupyx.empty_pinned((SLOT_BYTES,), np.uint8) for _ in range(_SLOTS)]
            self._slots = cycle([(s, cupy.cuda.Event(disable_timing=True)) for s in slots])
        return next(self._slots)


def _stage(pieces: list[tuple[Array, int]], first: int, slot: Array) -> None:
    """Copy pieces into a slot, which stands for the allocation from byte `first`."""
    from fastreg_kernels.cpu.gather import gather

    runs = []
    for piece, start in pieces:
        if isinstance(piece, _Scattered):
            gather(piece.copies(start - first), slot)
        elif piece.flags.c_contiguous:
            runs.append((piece.ctypes.data, piece.nbytes, start - first))
        else:
            place = slot[start - first : start - first + piece.nbytes]
            np.copyto(place.view(piece.dtype).reshape(piece.shape), piece)
    if runs:
        gather(np.array(runs), slot)


def _pieces(array: Array, start: int) -> Iterator[tuple[Array, int]]:
    """Parts of an array that each fit in a slot, and where in the allocation they go."""
    row = array.nbytes // max(len(array), 1)
    if 0 < array.nbytes <= SLOT_BYTES:
        yield array, start
    elif row > SLOT_BYTES:
        for i in range(len(array)):
            yield from _pieces(array[i], start + i * row)
    elif row:
        step = SLOT_BYTES // row
        yield from ((array[i : i + step], start + i * row) for i in range(0, len(array), step))


class Gpu:
    """One card's lanes, and the account of memory that blocks in flight are using."""

    def __init__(self, number: int) -> None:
        self.device = cupy.cuda.Device(number)
        self.total_bytes = int(self.device.mem_info[1])
        self._idle: list[Lane] = []
        self._local = threading.local()
        self._account = threading.Condition()
        self._in_flight = 0
        self._allowed: int | None = None

    @property
    def lane(self) -> Lane:
        return self._local.lane  # type: ignore[no-any-return]

    def free_bytes(self) -> int:
        with cupy.cuda.Device(self.device.id):
            pool = cupy.get_default_memory_pool()
            free, limit = self.device.mem_info[0] + pool.free_bytes(), pool.get_limit()
            return int(min(free, limit - pool.used_bytes()) if limit else free)

    def measure(self) -> None:
        """Let blocks in flight use half of what is free. That is slow to ask, so it is put off."""
        self._allowed = None

    def _has_room(self, size: int) -> bool:
        if not self._in_flight:
            return True
        if (allowed := self._allowed) is None:
            allowed = self._allowed = self.free_bytes() // 2
        return self._in_flight + size <= allowed

    @contextmanager
    def active(self) -> Iterator[None]:
        if getattr(self._local, "lane", None) is not None:
            yield
            return
        with cupy.cuda.Device(self.device.id):
            with self._account:
                lane = self._local.lane = self._idle.pop() if self._idle else Lane()
            try:
                with lane.stream:
                    yield
            except cupy.cuda.runtime.CUDARuntimeError as error:
                if error.status == _NO_MEMORY:  # Outside CuPy's pool, as for pinned slots.
                    raise MemoryError(str(error)) from error
                raise
            finally:
                self._local.lane = None
                lane.stream.synchronize()
                with self._account:
                    self._idle.append(lane)

    def download(self, array: Array, threads: int) -> Array:
        """Most of a large copy's time goes to touching new host memory, which threads can share."""
        if array.nbytes < SLOT_BYTES // 8:
            return array.get()
        result = np.empty(array.shape, array.dtype)
        source, target = cupy.ascontiguousarray(array).ravel(), result.ravel()
        cupy.cuda.get_current_stream().synchronize()
        threads = min(threads, _MOST_COPIERS, blocks_for(array.nbytes, 2 * SLOT_BYTES))
        step = blocks_for(array.size, threads)

        def fetch(start: int) -> None:
            with self.active():
                self.lane.download(source[start : start + step], target[start : start + step])

        in_parallel(fetch, range(0, array.size, step), threads)
        return result

    @contextmanager
    def reserving(self, size: int) -> Iterator[None]:
        """Wait until `size` bytes fit, or until nothing else is in flight."""
        with self._account:
            self._account.wait_for(lambda: self._has_room(size))
            self._in_flight += size
        try:
            yield
        finally:
            with self._account:
                self._in_flight -= size
                self._account.notify_all()


gpu = cache(Gpu)
