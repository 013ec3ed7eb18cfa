import argparse
from pathlib import Path

from harness.report import build_site
from harness.store.merge import merge_shards


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shards", nargs="+", type=Path, help="the shards' run folders, or their results folders")
    parser.add_argument("-o", "--results", default="reports", type=Path, help="where the run goes (default: reports)")


def run(arguments: argparse.Namespace) -> int:
    merged = merge_shards(arguments.shards, arguments.results)
    print(f"merged {merged.results} results, {merged.red} of them red: {merged.folder}", *merged.gaps, sep="\n")
    print(f"report: {build_site(arguments.results)}")
    return 1 if merged.gaps or merged.red else 0
