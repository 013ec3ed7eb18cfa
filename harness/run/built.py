"""A program that is ready to run on a target, with all that went into it."""

from dataclasses import dataclass, field

import numpy as np

from harness.backends.base import Instance, ParameterValues
from harness.backends.process.child import Limits
from harness.backends.registry import Backends
from harness.core.artifact import Artifact
from harness.core.errors import StageError
from harness.core.outcome import Stage, Verdict
from harness.core.target import Target
from harness.core.trial import Arrays
from harness.core.weights import WeightNames, weight_values, without_weights


@dataclass(frozen=True, eq=False)
class Built:
    """Engine.build makes it. It can be loaded for as long as that engine is open."""

    artifact: Artifact
    module: str = field(repr=False)  # as the compiler got it: after the rewrites, and with its weights as parameters
    located: str = field(repr=False)  # the same with each op's line of Python; empty if the trial has none
    rewrites: tuple[str, ...]  # those that changed the module
    target: Target  # its config has the flags that those rewrites need
    limits: Limits  # for a load or a call
    _backends: Backends = field(repr=False)
    weights: WeightNames = field(default_factory=dict)  # the inputs of a trial's call that are no arguments here
    read_weights: WeightNames = field(default_factory=dict)  # those of them that the module needs

    def parameters(self, inputs: Arrays) -> dict[str, np.ndarray]:
        """What to load it with, for a call of its trial that has these inputs."""
        return weight_values(inputs, self.read_weights)

    def arguments(self, inputs: Arrays) -> Arrays:
        """What to call it with."""
        return without_weights(inputs, self.weights)

    @property
    def flags(self) -> tuple[str, ...]:
        """All that the compiler was told. That is not known of a binary that the user built."""
        return () if self.artifact.origin else tuple(self._backends.flags(self.target, self.module))

    def load(self, parameters: ParameterValues | None = None) -> Instance:
        """A new instance, in its first state. Raises StageError. Hold `turn_on(target)` while you load and call."""
        if not self.target.present:
            message = f"cannot run: {self.target.device_name} is absent ({self.target.absence})"
            raise StageError(Verdict.ERROR, Stage.LOAD, message)
        return self._backends.of(self.target).load(self.artifact, self.target, self.limits, parameters or {})

    @property
    def is_loaded(self) -> bool:
        """Whether its last instance is still there. A crash ends that, and so does the next load on its device."""
        return self._backends.host(self.target).holds(self.artifact, self.target)
