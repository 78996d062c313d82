"""The trained models and the speech that the search and transcribe suites run on."""

import subprocess
import sys
from pathlib import Path

from asr.audio.reading import Samples, read_audio, read_utterance
from asr.data.corpus import Corpus

ROOT = Path(__file__).resolve().parents[2]
KEPT = ROOT / "runs/benchmark"
OWN_PYTHON = ROOT / ".venv/bin/python" if (ROOT / ".venv").exists() else Path(sys.executable)
PARAKEET = "nvidia/parakeet-tdt-0.6b-v3"
DEMOS = {
    "stateless RNN-T": [],
    "stateless TDT": ["loss=pruned_tdt"],
    "streaming RNN-T": [
        "model.frontend.style=online",
        "model.encoder.chunks=[8,4,16]",
        "model.encoder.left_context=32",
    ],
}


def command(*arguments: object) -> list[str]:
    """`asr` as a user has it, outside the peers' environment."""
    return [str(OWN_PYTHON), "-m", "asr", *map(str, arguments)]


def demo(name: str) -> tuple[Path, list[Samples]]:
    """The folder of `asr demo` with these settings, which runs once, and its held-out clips."""
    out = KEPT / name.lower().replace(" ", "_")
    if not (out / "export").exists():
        subprocess.run(command("demo", out, *DEMOS[name]), check=True, stdout=sys.stderr)
    return out, [
        read_utterance(utterance) for split in ("dev", "test") for utterance in Corpus(out / "data").read(split)
    ]


def speech(folder: Path) -> tuple[list[Path], list[Samples]]:
    """Shortest first, which leaves a peer's batches the least padding."""
    clips = {path: read_audio(path) for path in folder.rglob("*.flac")}
    if not clips:
        raise SystemExit(f"{folder} holds no FLAC files; give --audio")
    paths = sorted(clips, key=lambda path: (len(clips[path]), path))
    return paths, [clips[path] for path in paths]
