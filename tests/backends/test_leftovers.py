import numpy as np

from harness import Program, case, f32, named_constant, scenario, u8


def test_a_kernel_that_writes_nothing_does_not_pass_on_what_the_last_target_left(judge):
    """For IREE's default profile, three bytes lie in a word that is past the buffer's end, so the store is dropped."""
    doubled = case(u8["3"].between(1, 99))(lambda x: x + x)
    verdicts = [judge(doubled, device).verdict for device in ("vulkan", "vulkan-baseline") * 2]
    assert verdicts == ["pass", "mismatch"] * 2


class Total(Program):
    _sum = np.ones(4, np.float32)

    def add(self, x=Program.like(f32["4"])):
        self._sum = self._sum + x
        return self._sum


def test_results_that_are_state_or_constants_come_to_no_harm(judge):
    table = np.arange(64, dtype=np.float32)
    programs = [
        scenario(Total)(lambda total: [total.add(np.ones(4, np.float32)) for _ in range(3)]),
        case(f32["4"])(lambda x: (x, table, named_constant("table", table))),
    ]
    for device in ("cpu", "vulkan"):
        assert [judge(each, device).verdict for each in programs * 2] == ["pass"] * 4
