"""How large inputs and constants may be. Both limits follow from the memory limit."""

from harness.core.errors import UsageError
from harness.core.trial import Arrays, Trial

# How many times its size each takes in the process that needs most for it.
INPUT_COPIES = 3
CONSTANT_COPIES = 12
_LARGE_INPUT_BYTES, _HUGE_INPUT_BYTES = 2**26, 2**29


def are_large(arrays: Arrays) -> bool:
    return sum(each.nbytes for each in arrays) > _LARGE_INPUT_BYTES


def is_large(trial: Trial) -> bool:
    """Whether its reference takes minutes, so that a program that never ran does not get one."""
    return any(are_large(call.inputs) for call in trial.calls[:1])


def is_huge(inputs: Arrays) -> bool:
    """Whether one more copy of them counts for more than the time to make it again."""
    return sum(each.nbytes for each in inputs) > _HUGE_INPUT_BYTES


def check_size(what: str, size: int, copies: int, memory_limit: int, advice: str) -> None:
    if size * copies > memory_limit:
        raise UsageError(
            f"{what} would take {size / 2**30:,.2f} GiB, over the limit of {memory_limit / copies / 2**30:,.2f} GiB, "
            f"which is 1/{copies} of the memory limit. {advice}, or raise --memory-limit"
        )
