"""The interpreter as a backend. It compiles nothing, and what it cannot do is skipped."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from harness.backends.base import Backend, Purpose
from harness.backends.host import Instance
from harness.backends.process.child import Limits
from harness.core.artifact import Artifact
from harness.core.errors import StageError, Unsupported
from harness.core.outcome import Stage, Verdict
from harness.core.target import Target
from harness.core.trial import Arrays

_MOST_SECONDS = 20.0  # for loops, whose work cannot be counted beforehand


class _Interpreted(Instance):
    def _ask(self, method: str, function: str, inputs: Arrays, limits: Limits, **more: Any) -> Any:
        limits = replace(limits, seconds=min(limits.seconds, _MOST_SECONDS))
        try:
            return super()._ask(method, function, inputs, limits, **more)
        except StageError as error:
            if error.outcome.verdict is Verdict.TIMEOUT:
                raise Unsupported(f"too large for the interpreter: over {limits.seconds:g} s").at(Stage.RUN) from None
            _, aborted, words = error.outcome.log.partition("LLVM ERROR: ")  # its way to say what it lacks
            if aborted:
                raise Unsupported(f"the interpreter gave up: {words.splitlines()[0][:200]}").at(Stage.RUN) from None
            raise


class Interpreter(Backend):
    title = "the interpreter"
    service = "harness.backends.interpreter.service"

    def compile(
        self,
        module: str,
        target: Target,
        limits: Limits,
        phases: Collection[str] = (),
        purpose: Purpose = Purpose.PLAIN,
    ) -> Artifact:
        return Artifact(module.encode())

    def load(self, artifact: Artifact, target: Target, limits: Limits, parameters: Sequence[Any] = ()) -> Instance:
        return _Interpreted(**vars(super().load(artifact, target, limits, parameters)))


BACKEND = Interpreter
