"""One integer seed, and independent streams derived from it."""

import numbers
import zlib

import numpy as np

type Seed = int | np.integer | np.random.Generator | np.random.SeedSequence | None


def as_integer(seed: Seed) -> int:
    """An integer that can be stored and reused. None gives a fresh one."""
    if isinstance(seed, numbers.Integral) and int(seed) >= 0:
        return int(seed)
    if seed is None or isinstance(seed, np.random.Generator | np.random.SeedSequence):
        return int(np.random.default_rng(seed).integers(2**53))
    raise ValueError(f"seed must be a whole number from 0 up, or a NumPy Generator, not {seed!r}.")


def stream(seed: int, purpose: str, *keys: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *keys)))
