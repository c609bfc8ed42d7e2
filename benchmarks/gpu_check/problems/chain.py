"""A Triton kernel whose time is set by a chain of multiply-adds, and whose result does not depend on it."""

import triton
import triton.language as tl


@triton.jit
def chain(y, x, TURNS: tl.constexpr):
    at = tl.arange(0, 128)
    values = tl.load(x + at)
    link = values
    for _ in range(TURNS):
        link = 0.5 * link + 0.25
    tl.store(y + at, tl.where(link > 1e30, link, 2 * values))


def run(config, y, x):
    chain[(1,)](y, x, config["turns"])
