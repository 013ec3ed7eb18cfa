"""Asks a backend to record the dispatches of a built program's call."""

from harness.backends.base import Request
from harness.core.trial import Call
from harness.run.built import Built

_SECONDS = 1.0
_FEWEST_CALLS, _MOST_CALLS = 3, 50
_FEW_CALLS, _MOST_SECONDS = 10, 5.0


def request_for(built: Built, call: Call, call_seconds: float) -> Request:
    """With calls for about a second, and with ten of them unless that takes long."""
    seconds = max(call_seconds, 1e-6)
    calls = max(min(_SECONDS / seconds, _MOST_CALLS), min(_MOST_SECONDS / seconds, _FEW_CALLS), _FEWEST_CALLS)
    parameters, arguments = built.parameters(call.inputs), built.arguments(call.inputs)
    return Request(built.target, built.limits, parameters, call.function, arguments, int(calls))
