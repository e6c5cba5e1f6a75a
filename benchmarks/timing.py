"""Timing methods side by side."""

import gc
import time
from collections import defaultdict

import numpy as np

from glibguard.models.cache import PairCache
from glibguard.triage import EmbeddingTriage
from glibguard.verifiers.local import index_of


def clear_caches():
    """Empty the caches of the judge, the verifier and the triage, so that each method pays for its own passes."""
    index_of.cache_clear()
    for found in gc.get_objects():
        if type(found) is PairCache:
            found.clear()
        elif type(found) is EmbeddingTriage:
            found._classified.cache_clear()


def timed(call, *args):
    clear_caches()
    started = time.perf_counter()
    call(*args)
    return time.perf_counter() - started


def compare(title, methods, inputs, base):
    """Run every method on each input in a rotating order. Prints ratios of total time, and returns the seconds."""
    names, seconds = list(methods), defaultdict(list)
    for i, item in enumerate(inputs):
        for name in names[i % len(names) :] + names[: i % len(names)]:
            seconds[name].append(timed(methods[name], item))
    picks = np.random.default_rng(0).integers(len(inputs), size=(2000, len(inputs)))
    print(f"\n{title}, n={len(inputs)}")
    for name in names:
        ours, cells = np.array(seconds[name]), []
        for other in base:
            theirs = np.array(seconds[other])
            low, high = np.percentile(ours[picks].sum(1) / theirs[picks].sum(1), [2.5, 97.5])
            worst = np.percentile(ours / theirs, 95)
            spread = f" ({low:.2f} to {high:.2f}), p95 {worst:.2f}x" if len(inputs) > 1 else ""
            cells.append(f"{ours.sum() / theirs.sum():5.2f}x{spread} of {other}")
        print(f"  {name:30} {ours.mean():7.3f} s  " + " | ".join(cells), flush=True)
    return seconds
