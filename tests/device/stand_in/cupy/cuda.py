"""The card: its memory and its streams.

Work is done at once, but counts as unfinished until its stream is waited for. That shows every use
of memory that two streams could make in either order. Only a copy from pinned memory is put off.
"""

import itertools
import threading
import traceback
import weakref
from collections import Counter, deque
from contextlib import contextmanager
from types import SimpleNamespace


class DeviceFault(AssertionError):
    """What a GPU would answer with a crash or a wrong result."""


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


card = SimpleNamespace(
    capacity=16 << 30, limit=0, used=0, peak=0, bytes_to_host=0, bytes_to_device=0, faults=[]
)
card.shared_bytes = 227 << 10
card.float64_rate, card.clock = 3e13, 0.0
"""Only matrix products take time: so many multiply-adds take a second."""
card.counts = Counter()
"""Of launches (with CuPy's own array operations), memsets, uploads, downloads and waits."""
card.launched = Counter()
"""The launches again, by name."""
_local = threading.local()
_streams = weakref.WeakSet()
_joined = weakref.WeakKeyDictionary()
_lock = threading.RLock()
_numbers = itertools.count(1)


def count_launch(name):
    card.counts["launches"] += 1
    card.launched[name] += 1


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self._is_null, self._non_blocking = null, non_blocking
        self.issued = self.finished = 0
        self.copies = deque()
        self.ptr = 0 if null else next(_numbers)
        with _lock:
            _streams.add(self)

    def __enter__(self):
        _local.__dict__.setdefault("streams", []).append(self)
        return self

    def __exit__(self, *_):
        _local.streams.pop()

    def begin(self):
        """Start a piece of work, which comes after the copies that were put off."""
        self.issued += 1
        self.make_copies(self.issued)

    def make_copies(self, until):
        with _lock:
            while self.copies and self.copies[0][0] <= until:
                _, target, source = self.copies.popleft()
                target[...] = source

    def finish(self, until):
        card.counts["waits"] += self.finished < until
        self.make_copies(until)
        self.finished = max(self.finished, until)

    def synchronize(self):
        self.finish(self.issued)

    def wait_event(self, event):
        """Only for the null stream, which waits for each blocking stream, as they do for it."""
        assert self._is_null
        with _lock:
            _joined.update({s: s.issued for s in _streams if not s._non_blocking})
            _joined[event._stream] = max(event._moment, _joined.get(event._stream, 0))

    def races(self, other, moment):
        """Whether what `other` issued at `moment` may yet run after this stream's next work."""
        is_ordered = self._is_null != other._is_null and not (
            self._non_blocking or other._non_blocking
        )
        is_ordered |= not self._non_blocking and _joined.get(other, 0) >= moment
        return other is not self and other.finished < moment and not is_ordered


_NULL = Stream.null = Stream(null=True)


def get_current_stream():
    return (getattr(_local, "streams", None) or [_NULL])[-1]


class Event:
    def __init__(self, disable_timing=False):
        self._stream, self._moment = _NULL, 0

    def record(self, stream=None):
        self._stream = stream or get_current_stream()
        self._moment, self._clock = self._stream.issued, card.clock

    def synchronize(self):
        self._stream.finish(self._moment)


def get_elapsed_time(start_event, end_event):
    if any(event._stream.finished < event._moment for event in (start_event, end_event)):
        raise CUDARuntimeError(600)
    return 1e3 * (end_event._clock - start_event._clock)


class Memory:
    """One allocation. CuPy's pool gives it back to the stream that made it, once it is freed."""

    def __init__(self, size):
        self._size, self._owner, self._uses, self._write = 0, get_current_stream(), {}, None
        if getattr(_local, "allocator", None):  # Only the default pool is accounted for.
            return
        if card.used + size > (card.limit or card.capacity):
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        self._size = size
        card.used += size
        card.peak = max(card.peak, card.used)

    def use(self, stream, writes):
        earlier = list(self._uses.items()) if writes else [self._write] if self._write else []
        for other, moment in earlier:
            if stream.races(other, moment):
                raise DeviceFault("memory is used while another stream may still be at work on it")
            if other is not stream:
                other.make_copies(moment)
        self._uses[stream] = stream.issued
        if writes:
            self._write = (stream, stream.issued)

    def __del__(self):
        card.used -= self._size
        if self._size and any(self._owner.races(*use) for use in self._uses.items()):
            where = "".join(traceback.format_stack(limit=4))
            card.faults.append(f"memory is freed while another stream may be using it:\n{where}")


@contextmanager
def using_allocator(allocator=None):
    _local.allocator = allocator
    try:
        yield
    finally:
        _local.allocator = None


class MemoryPool:
    def malloc(self, size):
        raise NotImplementedError("It is only named, to using_allocator.")

    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        pass

    def used_bytes(self):
        return card.used

    def get_limit(self):
        return card.limit

    def set_limit(self, size=None):
        card.limit = size


class Device:
    def __init__(self, device=0):
        if device:
            raise CUDARuntimeError(101)
        self.id = device

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    @property
    def attributes(self):
        return {"MaxSharedMemoryPerBlockOptin": card.shared_bytes}

    @property
    def mem_info(self):
        return card.capacity - card.used, card.capacity

    def synchronize(self):
        with _lock:
            waits = card.counts["waits"]
            for stream in list(_streams):
                stream.synchronize()
            card.counts["waits"] = min(card.counts["waits"], waits + 1)


runtime = SimpleNamespace(
    CUDARuntimeError=CUDARuntimeError,
    getDevice=lambda: 0,
    getDeviceCount=lambda: 1,
    getDeviceProperties=lambda device: {"name": b"Stand-in", "totalGlobalMem": card.capacity},
)
