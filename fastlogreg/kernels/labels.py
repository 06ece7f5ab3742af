"""Numbering the labels. Sorting or hashing them in NumPy or pandas takes as long as a pass."""

import numpy as np

from fastlogreg.kernels.jit import Array, kernel

SLOT_BITS = 12
_STRETCH = 4096  # rows read between checks for a third label
_u = np.uintp


@kernel
def number_two(words: Array, codes: Array) -> tuple[int, int, int]:
    """If there are just two words, code the greater as 1. Returns a row of each, and its count.

    Otherwise the count is 0. Unlike hashing, this vectorises.
    """
    low = high = 0
    while high < words.size - 1 and words[high] == words[0]:
        high += 1
    if words[high] < words[low]:
        low, high = high, low
    lesser, greater, count = words[low], words[high], 0
    for start in range(0, words.size, _STRETCH):
        part, out, known = words[start : start + _STRETCH], codes[start : start + _STRETCH], 0
        for i in range(_u(part.size)):
            out[i] = part[i] == greater
            count += part[i] == greater
            known += (part[i] == greater) != (part[i] == lesser)
        if known < part.size:
            return low, high, 0
    return low, high, count


@kernel
def number_labels(words: Array, slots: Array, firsts: Array, counts: Array, codes: Array) -> int:
    """Number the distinct rows of `words` as they appear, and note each one's first row and count.

    `slots` is a hash table of 2**SLOT_BITS entries of -1. Returns how many there are, or -1 if
    `firsts` cannot hold them.
    """
    n_distinct, width = 0, _u(words.shape[1])
    for i in range(_u(codes.size)):
        mixed = np.uint64(0)
        for j in range(width):
            mixed = (mixed + np.uint64(words[i, j])) * np.uint64(0x9E3779B97F4A7C15)
        slot = mixed >> np.uint64(64 - SLOT_BITS)
        while True:
            code = slots[slot]
            if code < 0:
                if n_distinct == firsts.size:
                    return -1
                code = slots[slot] = n_distinct
                firsts[code] = i
                n_distinct += 1
            same = True
            for j in range(width):
                same &= words[i, j] == words[_u(firsts[_u(code)]), j]
            if same:
                break
            slot = (slot + np.uint64(1)) & np.uint64(2**SLOT_BITS - 1)
        codes[i] = code
        counts[_u(code)] += 1
    return n_distinct


@kernel
def renumber(codes: Array, new_codes: Array) -> None:
    """codes = new_codes[codes], in place."""
    for i in range(_u(codes.size)):
        codes[i] = new_codes[_u(codes[i])]
