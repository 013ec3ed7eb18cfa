import argparse
from pathlib import Path

from harness.report import build_site


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", default="reports", type=Path, help="the results folder (default: reports)")


def run(arguments: argparse.Namespace) -> int:
    print(build_site(arguments.folder))
    return 0
