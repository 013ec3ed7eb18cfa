"""XLA as a backend. Its artifact is the module's text, since the executable stays in the worker."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from harness.backends.in_worker import WorkerBackend
from harness.backends.process.child import Limits
from harness.core.artifact import Artifact
from harness.core.errors import Unsupported
from harness.core.outcome import Stage
from harness.core.target import Target

if TYPE_CHECKING:
    from harness.backends.xla.service import XlaService  # noqa: F401  (the base class names it)

CARD_VARIABLE = "HARNESS_XLA_CARD"  # the worker hands it to JAX, which reads no variable for this


class Xla(WorkerBackend["XlaService"]):
    title = "XLA"
    service = "harness.backends.xla.service"
    takes_weights = True

    def environment(self, target: Target) -> Mapping[str, str]:
        # JAX would otherwise reserve three quarters of a card.
        environment = {"JAX_PLATFORMS": target.device.driver, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        return environment | ({CARD_VARIABLE: str(target.index)} if target.index else {})

    def compile(self, module: str, target: Target, limits: Limits) -> Artifact:
        if not target.present:
            raise Unsupported(f"XLA cannot compile for a device that is absent: {target.absence}").at(Stage.COMPILE)
        figures = self.host(target).worker.ask(Stage.COMPILE, limits).compile(module)
        return Artifact(module.encode(), figures=figures)
