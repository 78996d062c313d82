"""One Markdown page from the results of whichever stages have run. It holds none of the machine's own paths."""

import json
import sys
from pathlib import Path
from typing import Any

from gpu_checks.runner import RESULTS, ROOT
from gpu_checks.stages import STAGES


def write_report(out: Path) -> None:
    done = {name: json.loads((out / name / RESULTS).read_text()) for name in STAGES if (out / name / RESULTS).exists()}
    parts = ["# GPU check", *dict.fromkeys(_verbatim(stage["machine"]) for stage in done.values() if stage["machine"])]
    for name, stage in STAGES.items():
        parts.append(f"## ({name}) {stage.title}")
        parts += _describe(done[name]) if name in done else ["Not run."]
    page = "\n\n".join(parts) + "\n"
    for path, word in ((out, "OUT"), (Path(sys.prefix), "PYTHON"), (ROOT, "."), (Path.home(), "~")):
        page = page.replace(f"{path}/", f"{word}/") if len(path.parts) > 1 else page
    (out / "report.md").write_text(page, encoding="utf-8")


def _describe(stage: dict[str, Any]) -> list[str]:
    rows = ["| Step | Outcome | Seconds | Result |", "| --- | --- | --- | --- |"]
    for step in stage["steps"]:
        summary = " ".join(step["summary"].replace("`", "'").replace("|", "/").split())
        outcome = step["outcome"] if step["outcome"] == "passed" else f"**{step['outcome']}**"
        rows.append(f"| {step['name']} | {outcome} | {step['seconds']:.0f} | {f'`{summary}`' if summary else ''} |")
    details = [f"### {step['name']}\n\n{_verbatim(step['details'])}" for step in stage["steps"] if step["details"]]
    return ["\n".join(rows), *details]


def _verbatim(text: str) -> str:
    return "\n".join(f"    {line}".rstrip() for line in text.strip().splitlines())
