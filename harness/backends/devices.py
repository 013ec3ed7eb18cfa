"""The table of devices, before a project adds its own."""

from collections.abc import Callable, Mapping

from harness.backends.iree import rows as iree
from harness.backends.registry import OUR_OWN
from harness.core.extensions import Group, installed
from harness.core.machine import this_architecture
from harness.core.target import Device


def _control(name: str, driver: str, backend: str, exclusive: bool = False) -> Device:
    return Device(name, driver, (), exclusive=exclusive, backend=backend, named_only=True, control=True, baseline=None)


BUILT_IN: Mapping[str, Device] = {
    **iree.DEVICES,
    "xla": _control("xla", "cpu", "xla"),
    "xla-cuda": _control("xla-cuda", "cuda", "xla", exclusive=True),
    "interpreter": _control("interpreter", "none", "interpreter"),
}


def installed_devices() -> dict[str, Device]:
    """Our own, and one for each backend of another package. That one has the backend's name, and runs only if named."""
    names = installed(Group.BACKENDS, taken={*OUR_OWN, *BUILT_IN})
    return {**BUILT_IN, **{name: Device(name, name, (), backend=name, named_only=True, control=True) for name in names}}


def install_device(name: str, tell: Callable[[str], None]) -> None:
    """Fetches the emulator's files for a built-in device, unless this machine has such a CPU itself."""
    from harness.backends.iree import emulator

    if BUILT_IN[name].architecture != this_architecture():
        emulator.install(tell)
