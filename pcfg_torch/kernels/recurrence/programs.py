"""The two kernels of the Triton path. Both work on tiles [rows, terms] of a `Listing`."""

# mypy: disable-error-code="no-untyped-def"
# Triton reads a kernel's annotations, which leaves no room for Python's.

import triton
import triton.language as tl

SUMS, MAXIMA, SLOPES, COUNTS, CHANGES = range(5)  # the last two run from the top
WARPS = 8

_SUMS, _MAXIMA, _SLOPES, _COUNTS, _CHANGES = (tl.constexpr(work) for work in range(5))
_INF = tl.constexpr(float("inf"))


def tile(terms: int) -> tuple[int, int]:
    """The shape that `pass_kernel` takes for rows of up to so many terms."""
    return (256, 1) if terms == 1 else (64, 8) if terms <= 8 else (32, 32)


@triton.jit
def _row(rows, row, real):
    entry = rows + 5 * row.to(tl.int64)
    first, last = tl.load(entry + 3, real, 0), tl.load(entry + 4, real, 0)
    return tl.load(entry, real, 0), tl.load(entry + 1, real, 0), tl.load(entry + 2, real, 0), first, last


@triton.jit
def _terms(values, terms, left, right, term, real):
    """Their two factors' cells, and their log-weights."""
    a, b = left + tl.load(terms + 2 * term, real, 0), right + tl.load(terms + 2 * term + 1, real, 0)
    return a, b, tl.load(values + a, real, -_INF) + tl.load(values + b, real, 0.0)


@triton.jit
def _shares(scores, whole, real, TERMS: tl.constexpr):
    if TERMS == 1:
        return tl.where(real, 1.0, 0.0).to(tl.float64)
    else:
        return tl.where(real, tl.exp(scores - tl.where(whole == -_INF, 0.0, whole)), 0.0)


@triton.jit
def _add_to(cells, a, b, amount):
    """Cell 0 is `one`, whose count nobody reads."""
    tl.atomic_add(cells + a, amount, (amount != 0) & (a > 0), sem="relaxed")
    tl.atomic_add(cells + b, amount, (amount != 0) & (b > 0), sem="relaxed")


@triton.jit
def _stage(
    values, slopes, counts, changes, rows, terms, first_row, last_row, most,
    WORK: tl.constexpr, ROWS: tl.constexpr, TERMS: tl.constexpr,
):  # fmt: skip
    across = tl.arange(0, TERMS)[None, :]
    for top in range(first_row + tl.program_id(1) * ROWS, last_row, tl.num_programs(1) * ROWS):
        row = top + tl.arange(0, ROWS)[:, None]
        real = row < last_row
        cell, left, right, first, last = _row(rows, row, real)
        if WORK <= _MAXIMA:
            peak, total = tl.full([ROWS, 1], -_INF, tl.float64), tl.zeros([ROWS, 1], tl.float64)
            for block in range(0, most, TERMS):
                term = first + block + across
                _a, _b, scores = _terms(values, terms, left, right, term, term < last)
                if TERMS == 1:
                    peak = scores
                else:
                    higher = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
                    if WORK == _SUMS:
                        shift = tl.where(tl.abs(higher) == _INF, 0.0, higher)
                        total = total * tl.exp(peak - shift) + tl.sum(
                            tl.exp(scores - shift), 1, keep_dims=True
                        )
                    peak = higher
            if WORK == _SUMS and TERMS > 1:
                peak += tl.log(total)
            tl.store(values + cell, peak, real)
        elif WORK == _SLOPES:
            whole, mean = tl.load(values + cell), tl.zeros([ROWS, 1], tl.float64)
            for block in range(0, most, TERMS):
                term = first + block + across
                a, b, scores = _terms(values, terms, left, right, term, term < last)
                tangents = tl.load(slopes + a, term < last, 0.0) + tl.load(slopes + b, term < last, 0.0)
                mean += tl.sum(_shares(scores, whole, term < last, TERMS) * tangents, 1, keep_dims=True)
            tl.store(slopes + cell, mean, real)
        else:  # Atomic sums are made behind the nearest cache, so they are read from there too.
            whole, count = tl.load(values + cell), tl.load(counts + cell, real, 0.0, cache_modifier=".cg")
            if WORK == _CHANGES:
                change, slope = (
                    tl.load(changes + cell, real, 0.0, cache_modifier=".cg"),
                    tl.load(slopes + cell),
                )
                last = tl.where((count != 0) | (change != 0), last, 0)
            else:
                last = tl.where(count != 0, last, 0)
            for block in range(0, most, TERMS):
                term = first + block + across
                a, b, scores = _terms(values, terms, left, right, term, term < last)
                shares = _shares(scores, whole, term < last, TERMS)
                _add_to(counts, a, b, tl.where(term < last, shares * count, 0.0))
                if WORK == _CHANGES:
                    tangents = tl.load(slopes + a, term < last, 0.0) + tl.load(slopes + b, term < last, 0.0)
                    _add_to(
                        changes,
                        a,
                        b,
                        tl.where(term < last, shares * (change + count * (tangents - slope)), 0.0),
                    )


@triton.jit(do_not_specialize=["first", "last", "size"])
def pass_kernel(values, slopes, counts, changes, rows, terms, stages, first, last, size, WORK: tl.constexpr):
    own = tl.program_id(0).to(tl.int64) * size
    values, slopes, counts, changes = values + own, slopes + own, counts + own, changes + own
    for turn in range(first, last):
        stage = stages + 3 * (first + last - 1 - turn if WORK >= _COUNTS else turn)
        top, bottom, most = tl.load(stage), tl.load(stage + 1), tl.load(stage + 2)
        if most == 1:
            _stage(values, slopes, counts, changes, rows, terms, top, bottom, most, WORK, 256, 1)
        elif most <= 8:
            _stage(values, slopes, counts, changes, rows, terms, top, bottom, most, WORK, 64, 8)
        else:
            _stage(values, slopes, counts, changes, rows, terms, top, bottom, most, WORK, 32, 32)
        tl.debug_barrier()


@triton.jit
def _best_below(
    values, terms, left, right, first, count, bound, after, ROWS: tl.constexpr, TERMS: tl.constexpr
):
    """Each row's best term among those that rank after the term `after`, whose score is `bound`; and its score."""
    best, peak = tl.zeros([ROWS, 1], tl.int32), tl.full([ROWS, 1], -_INF, tl.float64)
    for block in range(0, tl.max(count), TERMS):
        term = block + tl.arange(0, TERMS)[None, :]
        _a, _b, scores = _terms(values, terms, left, right, first + term, term < count)
        scores = tl.where((scores < bound) | ((scores == bound) & (term > after)), scores, -_INF)
        most = tl.max(scores, 1, keep_dims=True)
        earliest = tl.min(tl.where(scores == most, term, block + TERMS), 1, keep_dims=True)
        best, peak = tl.where(most > peak, earliest, best), tl.maximum(most, peak)
    return best, peak


@triton.jit(do_not_specialize=["size", "room"])
def descend_kernel(
    values, rows, terms, row_of, sentences, cells, sizes, chosen, uniforms, others, losses, size, room,
    DRAWING: tl.constexpr, RANKING: tl.constexpr,
):  # fmt: skip
    """As `tensor.descend`. A program takes one derivation, whose list of cells is also its queue."""
    ROWS: tl.constexpr = 16
    TERMS: tl.constexpr = 32
    values += tl.load(sentences + tl.program_id(0)) * size
    own = tl.program_id(0).to(tl.int64) * room
    head, tail = tl.zeros([], tl.int32), tl.full([], 1, tl.int32)
    while (head < tail) & (tail <= room):
        place = head + tl.arange(0, ROWS)[:, None]
        row = tl.load(row_of + tl.load(cells + own + place, place < tail, 0))
        inner = row >= 0
        cell, left, right, first, last = _row(rows, row, inner)
        count, term = last - first, tl.zeros([ROWS, 1], tl.int32)
        if DRAWING:
            whole, rest = tl.load(values + cell), tl.load(uniforms + own + place, inner, 0.0)
            for block in range(0, tl.max(count), TERMS):
                each = block + tl.arange(0, TERMS)[None, :]
                _a, _b, scores = _terms(values, terms, left, right, first + each, each < count)
                shares = tl.exp(scores - whole)
                begun = (shares > 0) & (tl.cumsum(shares, 1) - shares <= rest)
                term = tl.maximum(term, tl.max(tl.where(begun, each, 0), 1, keep_dims=True))
                rest -= tl.sum(shares, 1, keep_dims=True)
        else:
            term, _peak = _best_below(values, terms, left, right, first, count, _INF, 0, ROWS, TERMS)
            if RANKING:
                forced = tl.load(chosen + own + place, inner, -1)
                term = tl.where(forced < 0, term, forced)
        a, b, score = _terms(values, terms, left, right, first + term, inner)
        if RANKING:
            other, lower = _best_below(values, terms, left, right, first, count, score, term, ROWS, TERMS)
            tl.store(chosen + own + place, term, inner)
            tl.store(others + own + place, other, inner)
            tl.store(losses + own + place, tl.where(inner, score, 0.0) - lower, inner)
        end = tail + 2 * tl.cumsum(inner.to(tl.int32), 0)
        tl.store(cells + own + end - 2, a, inner & (end <= room))
        tl.store(cells + own + end - 1, b, inner & (end <= room))
        head, tail = tl.minimum(head + ROWS, tail), tl.max(end)
        tl.debug_barrier()
    tl.store(sizes + tl.program_id(0), tail)
