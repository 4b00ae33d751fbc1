"""Which subsets to solve together. A step has a fixed price, and costs each subset the rows that any of them holds."""

from collections.abc import Iterator

READ_COST = 16  # outputs that can be computed for a row in the time that it takes to read it


def groups(counts: list[int], shares: list[float], step_price: float, n_outputs: int) -> Iterator[tuple[slice, bool]]:
    """Cut a sequence of subsets into runs, and tell of each whether it leaves out enough rows to be worth selecting.

    Parameters
    ----------
    counts, shares : list
        For each stretch of like subsets, smallest first: how many there are, and the share of the rows that one holds.
    step_price : float
        The fixed price of a step, in passes of one subset over all the rows.
    """
    first, end, held = 0, 0, 0.0
    for count, share in zip(counts, shares, strict=True):
        size = round((step_price / share) ** 0.5) or 1  # balances the price against the rows of the other subsets
        if share * max(size, READ_COST / n_outputs) >= 0.5:
            size = count
        for part in (min(size, count - start) for start in range(0, count, size)):
            if end > first and (end + part - first) * min(held + part * share, 1) > step_price:
                yield slice(first, end), held < 1
                first, held = end, 0.0
            end, held = end + part, held + part * share
    if end:
        yield slice(first, end), held < 1
