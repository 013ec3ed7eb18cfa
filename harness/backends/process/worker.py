"""The parent's side of a long-lived worker process, which is replaced when it fails."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from harness.backends.process import wire
from harness.backends.process.child import Limits
from harness.backends.process.transport import LOCAL, Link, Transport
from harness.core.errors import StageError, Unsupported
from harness.core.outcome import Stage, Verdict

Service = TypeVar("Service", covariant=True)
Send = Callable[[str, Sequence[Any], Mapping[str, Any]], Any]  # takes a method's name, arguments and keywords

_START = Limits(seconds=120)
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}


class _Forwarder:
    def __init__(self, send: Send) -> None:
        self._send = send

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *arguments, **keywords: self._send(method, arguments, keywords)


def stand_in(send: Send) -> Any:
    """Stands for a service, whose type the caller gives it. A call of any method goes to `send`."""
    return _Forwarder(send)


class Worker(Generic[Service]):
    """Starts on first use. `Service` is the type of what its module passes to wire.serve.

    Only a type checker needs that type, so this process does not import what the worker does.
    """

    def __init__(
        self,
        title: str,
        module: str,
        environment: Mapping[str, str] | None = None,
        transport: Transport = LOCAL,
        pauses: bool = False,
    ) -> None:
        """A worker that `pauses` is stopped between calls, for libraries whose idle threads spin."""
        self._new_link = partial(transport.start, title, module, {**_ENVIRONMENT, **(environment or {})})
        self._pauses = pauses
        self._link: Link | None = None
        self._is_ready = False

    @property
    def running(self) -> bool:
        return self._link is not None and not self._link.is_given_up

    def start(self) -> Link:
        """Returns at once, so that the worker's imports can overlap with other work."""
        if not self.running:
            self.close()
        if self._link is None:
            self._link, self._is_ready = self._new_link(), False
        return self._link

    def ask(self, stage: Stage, limits: Limits) -> Service:
        """The service, as in `worker.ask(stage, limits).probe(...)`. A call that fails raises StageError.

        The worker survives only an ordinary exception.
        """
        service: Service = stand_in(partial(self.send, stage, limits))
        return service

    def send(
        self, stage: Stage, limits: Limits, method: str, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Any:
        """What a stand-in does with a call."""
        request = wire.encode({"method": method, "arguments": arguments, "keywords": keywords})
        with self._awake(stage) as link:
            reply = link.exchange(request, stage, limits)
        if "unsupported" in reply:
            raise Unsupported(reply["unsupported"]).at(stage)
        if "error" in reply:
            raise StageError(Verdict.ERROR, stage, reply["error"].strip()[:2000], reply["log"])
        return reply["value"]

    def place(self, file: Path, stage: Stage, limits: Limits) -> str:
        """The path under which the worker can read a file of this machine."""
        with self._awake(stage) as link:
            return link.place(file, stage, limits)

    @contextlib.contextmanager
    def _awake(self, stage: Stage) -> Iterator[Link]:
        try:
            link = self.start()
            if not self._is_ready:
                link.exchange([], stage, _START)  # start-up does not count against the call's limit
                self._is_ready = True
            if self._pauses:
                link.resume()
            yield link
            if self._pauses:
                link.pause()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._link:
            self._link.close()
            self._link = None
