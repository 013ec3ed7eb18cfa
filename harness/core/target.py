"""A device is a row of data. A target is that row, resolved on this machine, with a config."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from harness.core.config import Config, overridden, target_name
from harness.core.cpu_flags import leaves_the_cpu_open
from harness.core.errors import UsageError, unknown_name


@dataclass(frozen=True)
class Device:
    name: str
    driver: str
    flags: tuple[str, ...]  # "{chip}" stands for the chip that is read from the device
    default_chip: str = ""  # compiled for when the device is absent, or the compiler has no target for it
    exclusive: bool = False  # whether workers must take turns on it
    backend: str = "iree"
    named_only: bool = False  # whether a run that names no device leaves it out
    control: bool = False  # whether it runs without IREE, so that no rewrite and no wildcard in a rule applies
    baseline: str | None = "xla"  # the device whose times stand beside its own in a benchmark
    runner: tuple[str, ...] = ()  # the command that its worker is started through
    python: str = "python3"  # what the runner is told to run
    architecture: str = ""  # of the CPU that its worker runs on, such as aarch64; empty for this machine's
    emulated: bool = False
    like: str = ""  # the built-in device whose flags a device with a runner has

    @property
    def alias(self) -> str:
        """A board called pi is cpu-pi too, so that a rule for `cpu*` covers it, and one for `cpu` does not."""
        return f"{self.like}-{self.name}" if self.like else self.name


@dataclass(frozen=True)
class Target:
    device: Device
    index: int | None = None  # which card; None is the driver's default
    chip: str = ""  # what the compiler is told
    description: str = ""  # what the driver calls it
    absence: str | None = None  # why nothing can run on it
    config: Config = field(default_factory=Config)
    cores: int | None = None  # of another machine that it is on
    runtime: str = ""  # the version of the runtime there
    found_flags: tuple[str, ...] = ()  # those of the device's flags that its row left to be asked there

    @property
    def device_name(self) -> str:
        return self.device.name if self.index is None else f"{self.device.name}:{self.index}"

    @property
    def name(self) -> str:
        return target_name(self.device_name, self.config.name)

    def is_called(self, device: str | None) -> bool:
        """None stands for every device."""
        return device in (None, self.device_name, self.device.name)

    @property
    def present(self) -> bool:
        return self.absence is None

    @property
    def is_emulated(self) -> bool:
        """Whether its times would be those of an emulator. It is known once the device has been probed."""
        return self.device.emulated

    @property
    def unknown_cpu(self) -> str | None:
        """Why nothing can be compiled for it. A binary for this machine's CPU would say nothing about the device."""
        if self.present or not (self.device.runner and leaves_the_cpu_open(overridden(self.flags, self.config.flags))):
            return None
        advice = "connect it, or state its triple and CPU in its flags"
        return f"cannot ask {self.device_name} what CPU to compile for ({advice}): {self.absence}"

    def check_can_be_timed(self) -> None:
        """Raises UsageError unless a call can run on it, and takes as long as on real hardware."""
        if not self.present:
            raise UsageError(f"{self.device_name} is absent, so calls cannot be timed ({self.absence})")
        if self.is_emulated:
            raise UsageError(f"{self.device_name} is emulated, so its times are not the chip's; choose a real device")

    @property
    def flags(self) -> tuple[str, ...]:
        return tuple(flag.replace("{chip}", self.chip or self.device.default_chip) for flag in self.device.flags)

    def to_json(self) -> dict[str, Any]:
        """The device alone, as run.json lists it."""
        return {
            "name": self.device_name,
            "backend": self.device.backend,
            "chip": self.chip,
            "driver": self.device.driver,
            "present": self.present,
            "description": self.description,
            "absence": self.absence,
            "flags": list(self.flags),
            **({"emulated": True} if self.is_emulated else {}),
            **({"runtime": self.runtime} if self.runtime else {}),
        }


def parse_devices(texts: Iterable[str], table: Mapping[str, Device]) -> list[tuple[Device, int | None]]:
    """Reads names such as "CPU, cuda:1" into rows and card numbers, without repeats."""
    chosen: dict[tuple[Device, int | None], None] = {}
    for text in texts:
        for part in [part for part in text.lower().split(",") if part.strip()] or [text]:
            name, colon, card = (piece.strip() for piece in part.partition(":"))
            if name not in table:
                raise unknown_name("device", name, table)
            if colon and not card.isdecimal():
                raise UsageError(f"malformed device {part!r}: a card is a number, as in {name}:1")
            chosen[table[name], int(card) if colon else None] = None
    return list(chosen)
