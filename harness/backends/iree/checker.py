"""Writes check.mlir: our comparison as a program, since iree-run-module knows only one tolerance for all elements."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from harness.core import dtypes
from harness.core.packing import packed_size

BOUNDS = ("allowed", "overall", "scale")


def checker_module(outputs: Sequence[Mapping[str, Any]]) -> str:
    """@checkN(actual, expected[, bounds]) counts the wrong elements of output N. A wrong whole counts as one."""
    return "".join(_function(number, output) for number, output in enumerate(outputs) if is_checked(output))


def all_checks_module(outputs: Sequence[Mapping[str, Any]]) -> str:
    """With a @check that takes the arguments of every @checkN in turn, and gives their counts."""
    parameters: list[str] = []
    body, counts = [], []
    for number, output in ((number, each) for number, each in enumerate(outputs) if is_checked(each)):
        arrays = [as_checked(output[kind]) for kind in ("expected", "expected", *BOUNDS) if kind in output]
        types = [f"tensor<{''.join(f'{size}x' for size in each['shape'])}{each['dtype']}>" for each in arrays]
        names = [f"%array{number}_{i}" for i in range(len(types))]
        parameters += map("{}: {}".format, names, types)
        counts.append(f"%count{number}")
        body.append(f"  {counts[-1]} = call @check{number}({', '.join(names)}) : ({', '.join(types)}) -> tensor<i32>\n")
    results = ", ".join(["tensor<i32>"] * len(counts))
    return (
        f"{checker_module(outputs).replace('func.func @', 'func.func private @')}"
        f"func.func @check({', '.join(parameters)}) -> ({results}) {{\n{''.join(body)}"
        f"  return {', '.join(counts)} : {results}\n}}\n"
    )


def is_checked(output: Mapping[str, Any]) -> bool:
    return math.prod(output["expected"]["shape"]) > 0 and "open" not in output


def as_checked(array: Mapping[str, Any]) -> Mapping[str, Any]:
    """fp8 and packed types are read as bytes, so that the check does not rest on the conversions that it tests."""
    dtype = dtypes.from_mlir_name(array["dtype"])
    if dtypes.bits(dtype) < 8:
        return {**array, "dtype": "ui8", "shape": [packed_size(dtype, array["shape"])]}
    return {**array, "dtype": "ui8"} if dtypes.is_tiny_float(dtype) else array


def _function(number: int, output: Mapping[str, Any]) -> str:
    dtype, checked = dtypes.from_mlir_name(output["expected"]["dtype"]), as_checked(output["expected"])
    shape, element = checked["shape"], checked["dtype"]

    def tensor(of: str) -> str:
        return f"tensor<{''.join(f'{size}x' for size in shape)}{of}>"

    given, wide, flags = tensor(element), tensor("f64"), tensor("i1")
    parameters = f"%actual: {given}, %expected: {given}" + "".join(
        f", %{kind}: {'tensor<f64>' if kind == 'scale' else wide}" for kind in BOUNDS if kind in output
    )

    def close(part: str, of: str) -> list[str]:
        """Equal, or both NaN, or within the allowance."""
        pair = f"({wide}, {wide}) -> {flags}"
        single = tensor("f64" if of == "f64" else "f32")
        lines = []
        for side in ("actual", "expected"):
            take = f"stablehlo.{part} %{side} : ({given}) -> {tensor(of)}"
            if part == "gather":
                lines.append(f"%{side}_code = stablehlo.convert %{side} : ({given}) -> {tensor('i32')}")
                take = (
                    f'"stablehlo.gather"(%values, %{side}_code) {{slice_sizes = array<i64: 1>, dimension_numbers = '
                    f"#stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0], "
                    f"index_vector_dim = {len(shape)}>}} : (tensor<256xf64>, {tensor('i32')}) -> {wide}"
                )
            lines += [
                f"%{side}_{part}0 = {take}",
                f"%{side}_{part}1 = stablehlo.convert %{side}_{part}0 : ({tensor(of)}) -> {single}",
                f"%{side}_{part} = stablehlo.convert %{side}_{part}1 : ({single}) -> {wide}",
                f"%{side}_{part}_nan = stablehlo.compare NE, %{side}_{part}, %{side}_{part} : {pair}",
            ]
        return [
            *lines,
            f"%{part}_nan = stablehlo.and %actual_{part}_nan, %expected_{part}_nan : {flags}",
            f"%{part}_equal = stablehlo.compare EQ, %actual_{part}, %expected_{part} : {pair}",
            f"%{part}_difference = stablehlo.subtract %actual_{part}, %expected_{part} : {wide}",
            f"%{part}_error = stablehlo.abs %{part}_difference : {wide}",
            f"%{part}_near = stablehlo.compare LE, %{part}_error, %allowed : {pair}",
            f"%{part}_same = stablehlo.or %{part}_equal, %{part}_nan : {flags}",
            f"%{part}_right = stablehlo.or %{part}_same, %{part}_near : {flags}",
        ]

    def total(name: str, of: str, zero: str) -> str:
        types = f"({tensor(of)}, tensor<{of}>) -> tensor<{of}>"
        body = f"applies stablehlo.add across dimensions = {list(range(len(shape)))}"
        return f"%{name}_sum = stablehlo.reduce(%{name} init: {zero}) {body} : {types}"

    def wrong_scale() -> list[str]:
        """Whether the errors lean further towards zero, or away from it, than is allowed."""
        return [
            f"%finite = stablehlo.is_finite %convert_difference : ({wide}) -> {flags}",
            f"%wanted = stablehlo.select %finite, %expected_convert, %none : {flags}, {wide}",
            f"%moved = stablehlo.select %finite, %convert_difference, %none : {flags}, {wide}",
            f"%direction = stablehlo.sign %wanted : {wide}",
            f"%lean = stablehlo.multiply %moved, %direction : {wide}",
            f"%size = stablehlo.abs %wanted : {wide}",
            total("lean", "f64", "%even"),
            total("size", "f64", "%even"),
            "%found = stablehlo.abs %lean_sum : tensor<f64>",
            "%most = stablehlo.multiply %size_sum, %scale : tensor<f64>",
            "%off = stablehlo.compare GT, %found, %most : (tensor<f64>, tensor<f64>) -> tensor<i1>",
        ]

    def too_far_overall() -> list[str]:
        """Whether the squares of error / overall add up to more than the number of elements that count."""
        first, last = ("real", "imag") if element.startswith("complex") else ("convert", "convert")
        return [
            f"%error = stablehlo.maximum %{first}_error, %{last}_error : {wide}",
            f"%share = stablehlo.divide %error, %overall : {wide}",
            f"%square = stablehlo.multiply %share, %share : {wide}",
            f"%one = stablehlo.constant dense<1.0> : {wide}",
            f"%none = stablehlo.constant dense<0.0> : {wide}",
            f"%over = stablehlo.subtract %square, %one : {wide}",
            f"%counts = stablehlo.is_finite %overall : ({wide}) -> {flags}",
            f"%excess = stablehlo.select %counts, %over, %none : {flags}, {wide}",
            "%even = stablehlo.constant dense<0.0> : tensor<f64>",
            total("excess", "f64", "%even"),
            "%too_far = stablehlo.compare GT, %excess_sum, %even : (tensor<f64>, tensor<f64>) -> tensor<i1>",
            *(wrong_scale() if "scale" in output else ["%off = stablehlo.constant dense<false> : tensor<i1>"]),
            "%either = stablehlo.or %too_far, %off : tensor<i1>",
            "%whole = stablehlo.convert %either : (tensor<i1>) -> tensor<i32>",
            "%count = stablehlo.maximum %ones_sum, %whole : tensor<i32>",
        ]

    is_inexact = dtypes.is_inexact(dtype) and dtypes.bits(dtype) >= 8
    if not is_inexact:
        body = [f"%right = stablehlo.compare EQ, %actual, %expected : ({given}, {given}) -> {flags}"]
    elif element.startswith("complex"):
        part = element.removeprefix("complex<").removesuffix(">")
        body = [
            *close("real", part),
            *close("imag", part),
            f"%right = stablehlo.and %real_right, %imag_right : {flags}",
        ]
    elif dtypes.is_tiny_float(dtype):
        values = dtypes.widened(np.arange(256, dtype=np.uint8).view(dtype))
        body = [
            f'%values = stablehlo.constant dense<"0x{values.tobytes().hex()}"> : tensor<256xf64>',
            *close("gather", "f64"),
            f"%right = stablehlo.and %gather_right, %gather_right : {flags}",
        ]
    else:
        body = [*close("convert", element), f"%right = stablehlo.and %convert_right, %convert_right : {flags}"]
    if is_inexact and "allowed" not in output:
        body.insert(0, f"%allowed = stablehlo.constant dense<0.0> : {wide}")
    body += [
        f"%wrong = stablehlo.not %right : {flags}",
        f"%ones = stablehlo.convert %wrong : ({flags}) -> {tensor('i32')}",
        "%zero = stablehlo.constant dense<0> : tensor<i32>",
        total("ones", "i32", "%zero"),
        *(too_far_overall() if "overall" in output else ()),
        f"return {'%count' if 'overall' in output else '%ones_sum'} : tensor<i32>",
    ]
    return (
        f"func.func @check{number}({parameters}) -> tensor<i32> {{\n" + "".join(f"  {line}\n" for line in body) + "}\n"
    )
