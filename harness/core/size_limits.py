"""How large inputs and constants may be. Both limits follow from the memory limit."""

from harness.core.errors import UsageError

# How many times its size each takes in the process that needs most for it.
INPUT_COPIES = 3
CONSTANT_COPIES = 12


def check_size(what: str, size: int, copies: int, memory_limit: int, advice: str) -> None:
    if size * copies > memory_limit:
        raise UsageError(
            f"{what} would take {size / 2**30:,.2f} GiB, over the limit of {memory_limit / copies / 2**30:,.2f} GiB, "
            f"which is 1/{copies} of the memory limit. {advice}, or raise --memory-limit"
        )
