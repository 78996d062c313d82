"""Where the checkout keeps things, and what a folder holds."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
TESTS = ROOT / "tests"


def snapshot(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}
