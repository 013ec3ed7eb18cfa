"""A profile, as the terminal shows it."""

import re
from collections.abc import Iterator

from harness.core.benchmark import show_amount, show_seconds
from harness.core.run_profile import DispatchTime, LineTime, RunProfile

_LEAST_SHARE = 0.01
_MOST_DISPATCHES = 3  # under one line
_LONGEST_CODE = 100
_INDENT = " " * 17


def against_xla(seconds: float, xla_seconds: float | None, xla_device: str | None, device: str) -> str:
    if not xla_seconds:
        return ""
    is_elsewhere = xla_device == "xla" and not device.startswith(("cpu", "vmvx"))
    ratio = seconds / xla_seconds
    return (
        f", {ratio:{'.2f' if ratio < 2 else '.1f'}} times XLA's {show_seconds(xla_seconds)}"
        + " on the CPU" * is_elsewhere
    )


def short_name(dispatch: str) -> str:
    """matvec_50257x768_f32 for main_dispatch_69_matvec_50257x768_f32."""
    return re.sub(r"^.*?(_dispatch|_encoding)_\d+_|_dispatch_tensor_store$", "", dispatch)


def profile_lines(profile: RunProfile, most_lines: int) -> Iterator[str]:
    what = f"for its {len(profile.parts)} calls ({'; '.join(profile.parts)})" if len(profile.parts) > 1 else "a call"
    what += f" ({profile.parts[0]})" if len(profile.parts) == 1 else ""
    beside = against_xla(profile.seconds, profile.xla_seconds, profile.xla_device, profile.target)
    yield f"{profile.id}  {show_seconds(profile.seconds)} {what}{beside}"
    shown = [each for each in profile.lines[:most_lines] if each.seconds >= _LEAST_SHARE * profile.seconds]
    shown = shown or list(profile.lines[:1])
    for line in shown:
        yield _row(profile, line.seconds, line_title(line))
        yield from _dispatch_lines(profile, line)
    if rest := profile.lines[len(shown) :]:
        yield _row(profile, sum(each.seconds for each in rest), f"{len(rest)} other line(s)")
    yield _row(profile, profile.outside_seconds, "outside any dispatch")
    if profile.peak_bytes is not None:
        parts = {"weights": profile.weight_bytes, "arguments": profile.argument_bytes}
        parts["results and temporaries"] = profile.peak_bytes - sum(parts.values())
        listed = ", ".join(f"{show_amount('bytes', size)} of {name}" for name, size in parts.items() if size)
        yield f"  peak memory: {show_amount('bytes', profile.peak_bytes)}" + f" ({listed})" * bool(listed)
    method = (
        "with a wait after each dispatch, so the shortest are rough" if profile.is_stepped else "by IREE's profiler"
    )
    count = sum(each.calls for each in profile.dispatches)
    yield f"  {count:,} dispatch(es), recorded over {profile.recorded_calls} calls {method}"


def line_title(line: LineTime) -> str:
    code = line.code if len(line.code) <= _LONGEST_CODE else line.code[: _LONGEST_CODE - 3] + "..."
    return line.position + f" in {line.function}" * bool(line.function) + f": {code}" * bool(code)


def _row(profile: RunProfile, seconds: float, title: str) -> str:
    return f"  {seconds / profile.seconds:4.0%} {show_seconds(seconds):>8}  {title}"


def _dispatch_lines(profile: RunProfile, line: LineTime) -> Iterator[str]:
    own = [
        (each.seconds, dispatch)
        for dispatch in profile.dispatches
        for each in dispatch.lines
        if (each.file, each.line) == (line.file, line.line)
    ]
    for number, (seconds, dispatch) in enumerate(sorted(own, key=lambda each: -each[0])[:_MOST_DISPATCHES]):
        if not number or seconds >= _LEAST_SHARE * profile.seconds:
            count = f" in {dispatch.calls:,} runs" if dispatch.calls > 1 and len(dispatch.lines) == 1 else ""
            facts = [short_name(dispatch.name), (show_seconds(seconds) if len(own) > 1 or count else "") + count]
            yield _INDENT + ", ".join(filter(None, [*facts, speed_of(dispatch, profile)]))


def speed_of(dispatch: DispatchTime, profile: RunProfile) -> str:
    """In bytes or in operations, whichever comes nearer to what the device can do: that is what holds it back."""
    if not (dispatch.seconds and (dispatch.bytes or dispatch.operations)):
        return ""
    moved, done = (dispatch.bytes or 0) / dispatch.seconds, (dispatch.operations or 0) / dispatch.seconds
    if not (rates := profile.rates):
        return f"{_giga(moved)} GB/s, {_giga(done)} GFLOP/s"
    rate, best, unit = max(
        (moved, rates.bytes, "GB/s"), (done, rates.operations, "GFLOP/s"), key=lambda each: each[0] / each[1]
    )
    whose = "the device's" if profile.is_remote else "this machine's"
    return f"{_giga(rate)} {unit} of {whose} {_giga(best)}"


def _giga(rate: float) -> str:
    return f"{rate / 1e9:,.0f}" if rate >= 9.95e9 else f"{rate / 1e9:.2g}"
