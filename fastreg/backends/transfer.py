"""Moving blocks to a GPU. Each thread has its own stream, so copies overlap others' kernels."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import accumulate, cycle
from typing import Any

import cupy
import cupyx
import numpy as np

from ..columns import Array

SLOT_BYTES, _SLOTS = 4 << 20, 3
_ALIGNMENT = 256
_NO_MEMORY = 2  # cudaErrorMemoryAllocation


class Lane:
    """A stream, and a ring of pinned slots through which host arrays reach the device."""

    def __init__(self) -> None:
        # Lanes overlap each other, but keep order with the default stream, where callers work.
        self.stream = cupy.cuda.Stream(non_blocking=False)
        self._slots: Iterator[tuple[Array, Any]] | None = None

    def upload(self, arrays: Sequence[Array]) -> list[Array]:
        """Copies in the stored types and orders, in one allocation. The call does not wait."""
        flipped = [a.ndim == 2 and abs(a.strides[0]) < abs(a.strides[1]) for a in arrays]
        arrays = [a.T if flip else a for a, flip in zip(arrays, flipped, strict=True)]
        sizes = (a.nbytes + -a.nbytes % _ALIGNMENT for a in arrays)
        *starts, size = accumulate(sizes, initial=0)
        memory = cupy.empty(size, np.uint8)
        placed = zip(arrays, starts, strict=True)
        self._send([piece for a, start in placed for piece in _pieces(a, start)], memory)
        views = [
            memory[start : start + a.nbytes].view(a.dtype).reshape(a.shape)
            for a, start in zip(arrays, starts, strict=True)
        ]
        return [view.T if flip else view for view, flip in zip(views, flipped, strict=True)]

    def _send(self, pieces: list[tuple[Array, int]], memory: Array) -> None:
        done = 0
        while done < len(pieces):
            slot, copied = self._next_slot()
            copied.synchronize()  # Its last copy may still be reading it.
            first = end = pieces[done][1]
            while done < len(pieces):
                piece, start = pieces[done]
                if start + piece.nbytes - first > len(slot):
                    break
                end, done = start + piece.nbytes, done + 1
                np.copyto(
                    slot[start - first : end - first].view(piece.dtype).reshape(piece.shape), piece
                )
            memory[first:end].set(slot[: end - first], self.stream)
            copied.record(self.stream)

    def _next_slot(self) -> tuple[Array, Any]:
        if self._slots is None:
            slots = [cupyx.empty_pinned((SLOT_BYTES,), np.uint8) for _ in range(_SLOTS)]
            self._slots = cycle([(s, cupy.cuda.Event(disable_timing=True)) for s in slots])
        return next(self._slots)


def _pieces(array: Array, start: int) -> Iterator[tuple[Array, int]]:
    """Parts of an array that each fit in a slot, and where in the allocation they go."""
    row = array.nbytes // max(len(array), 1)
    if row > SLOT_BYTES:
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
        self._in_flight = self._allowed = 0

    @property
    def lane(self) -> Lane:
        return self._local.lane  # type: ignore[no-any-return]

    def free_bytes(self) -> int:
        with cupy.cuda.Device(self.device.id):
            pool = cupy.get_default_memory_pool()
            free, limit = self.device.mem_info[0] + pool.free_bytes(), pool.get_limit()
            return int(min(free, limit - pool.used_bytes()) if limit else free)

    def measure(self) -> None:
        """Let blocks in flight use half of what is free now."""
        allowed = self.free_bytes() // 2
        with self._account:
            self._allowed = allowed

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

    @contextmanager
    def reserving(self, size: int) -> Iterator[None]:
        """Wait until `size` bytes fit, or until nothing else is in flight."""
        with self._account:
            self._account.wait_for(
                lambda: not self._in_flight or self._in_flight + size <= self._allowed
            )
            self._in_flight += size
        try:
            yield
        finally:
            with self._account:
                self._in_flight -= size
                self._account.notify_all()


gpu = cache(Gpu)
