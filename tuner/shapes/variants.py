"""The few configurations that together lose least over all shapes."""

import numpy as np

UNCOVERED = 100.0
"""The loss of a shape for which no variant is legal."""
LEAST_GAIN = 0.001
"""A variant has to lower the weighted mean loss by this much."""


def choose_variants(losses: np.ndarray, weights: np.ndarray, most: int) -> list[int]:
    """Columns of `losses`, which has a row for each shape: added greedily, then swapped while that helps."""
    covered = np.isfinite(losses)
    # However light a shape is, leaving it without a variant costs more than any slowdown elsewhere.
    cost = np.where(covered, np.minimum(losses, 5) * (weights / (weights.sum() or 1))[:, None], UNCOVERED)

    def totals(others: list[int]) -> np.ndarray:
        return np.minimum(cost, cost[:, others].min(axis=1, initial=UNCOVERED)[:, None]).sum(axis=0)

    chosen: list[int] = []
    while len(chosen) < most:
        now = totals(chosen)
        if chosen and now[chosen[0]] - now.min() < LEAST_GAIN:
            break
        chosen.append(int(now.argmin()))
    for _ in range(3):
        before = list(chosen)
        for position, variant in enumerate(before):
            now = totals(chosen[:position] + chosen[position + 1 :])
            if now.min() < now[variant] - 1e-9:
                chosen[position] = int(now.argmin())
        if chosen == before:
            break
    return chosen
