"""How the stages of a transform are shared out among launches, work-groups and work items."""

from typing import NamedTuple

# An item with more than 2^5 coefficients, of each operand, would run out of registers on a GPU.
_MAX_WIDTH = 5
_USUAL_WIDTH = 3
_USUAL_PASS_WIDTH = 4
_MAX_LOG_GROUP = 8
_USUAL_LOG_GROUP = 6
# Every size has a schedule with this much local memory.
LEAST_LOCAL_BYTES = 64


class Limits(NamedTuple):
    """What a device allows."""

    group_items: int
    local_bytes: int
    buffer_bytes: int


class Schedule(NamedTuple):
    """The constants that kernels.cl is compiled with, which its opening comment explains."""

    word_bits: int
    log_degree: int
    log_tile: int
    width: int
    log_group: int
    pass_width: int

    @property
    def passes(self) -> range:
        """The lowest bit of each pass over global memory, in the inverse's order."""
        return range(self.log_tile, self.log_degree, self.pass_width)

    @property
    def local_bytes(self) -> int:
        """The size of the array through which a work-group exchanges coefficients."""
        return self.word_bits // 8 << (self.log_group + self.width)


def _log2(number: int) -> int:
    return number.bit_length() - 1


def _divide_up(a: int, b: int) -> int:
    return -(-a // b)


def make_schedule(degree: int, word_bits: int, limits: Limits) -> Schedule:
    """The schedule with the fewest launches."""
    log_degree, log_local = _log2(degree), _log2(8 * limits.local_bytes // word_bits)
    log_items = min(_log2(limits.group_items), _MAX_LOG_GROUP)
    log_tile, pass_width = min(log_degree, log_local, log_items + _MAX_WIDTH), 1
    if excess := log_degree - log_tile:
        # A pass waits on memory, not on arithmetic, so it can take over a few more stages from the
        # tiles at almost no cost.
        count = _divide_up(excess, _MAX_WIDTH)
        spare = min(_USUAL_PASS_WIDTH, (log_degree - 1) // count)
        pass_width = max(_divide_up(excess, count), spare)
        log_tile = log_degree - count * pass_width
    width = min(log_tile, max(_USUAL_WIDTH, log_tile - log_items))
    log_group = min(max(log_tile - width, _USUAL_LOG_GROUP), log_items, log_local - width)
    return Schedule(word_bits, log_degree, log_tile, width, log_group, pass_width)
