"""The kit: wheels and Opus audio for a machine with no network."""

import importlib.metadata
import re
import subprocess
import sys
import tomllib
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpu_checks.runner import ROOT

WHEELS, AN4, LIBRISPEECH = "wheels", "an4", "LibriSpeech"
MARK = ".gpu-check"  # in an output folder of ours
USUAL_IMAGE = frozenset(
    "click filelock huggingface-hub jinja2 lightning llvmlite matplotlib numba numpy onnx onnxruntime onnxscript "  # noqa: SIM905
    "packaging protobuf psutil pyarrow pytest pyyaml regex safetensors sentencepiece tensorboard torch torchaudio tqdm "
    "urllib3".split()
)
PLATFORMS = [f"manylinux_2_{glibc}_x86_64" for glibc in range(17, 32)] + ["manylinux2014_x86_64"]
DEV_PER_SPEAKER = 6

Files = dict[Path, Path | str]  # by its place in the kit, an audio file or a text


def package_names(lines: Iterable[str]) -> set[str]:
    return {re.sub(r"[_.]", "-", name[0]).lower() for line in lines if (name := re.match(r"\w[\w.-]*", line))}


def lacking_packages(has: Collection[str]) -> dict[str, str]:
    """The versions, as installed here, of all that we need beyond `has`. What it has is taken to be complete."""
    from packaging.requirements import Requirement

    wanted = [*tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"], "pytest"]
    lacking = {}
    for line in wanted:
        marker, (name,) = Requirement(line).marker, package_names([line])
        if name not in has and name not in lacking and (marker is None or marker.evaluate({"extra": ""})):
            lacking[name] = importlib.metadata.version(name)
            wanted += importlib.metadata.requires(name) or []
    return lacking


def pack_wheels(versions: dict[str, str], python: str, folder: Path) -> None:
    from asr.core.files import atomic

    if folder.exists():
        return
    target = [f"--python-version={python}", "--only-binary=:all:", *(f"--platform={name}" for name in PLATFORMS)]
    with atomic(folder) as scratch:
        scratch.mkdir()
        for name, version in versions.items():
            package = ["--quiet", "--no-deps", f"{name}=={version}"]
            if _pip("download", *target, f"--dest={scratch}", *package).returncode:  # published only as source
                _pip("wheel", f"--wheel-dir={scratch}", *package).check_returncode()


def install_wheels(kit: Path, folder: Path) -> Path | None:
    """Into `folder`, so that the machine's own packages stay as they are."""
    if not folder.exists() and (wheels := sorted((kit / WHEELS).glob("*.whl"))):
        done = _pip("install", "--no-index", "--no-deps", f"--target={folder}", *map(str, wheels))
        if done.returncode:
            raise SystemExit(f"the wheels in {kit} do not fit this machine:\n{done.stderr}")
    return folder if folder.exists() else None


def _pip(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([sys.executable, "-m", "pip", *arguments], capture_output=True, text=True)


def an4_files(source: Path) -> Files:
    texts = [*source.glob("etc/an4_*.fileids"), *source.glob("etc/an4_*.transcription"), *source.glob("LICENSE")]
    audio = [path for path in source.glob("wav/**/*.*") if path.suffix in (".sph", ".wav")]
    if not audio:
        raise SystemExit(f"{source} holds no AN4 audio under wav/")
    files: Files = {path.relative_to(source): path.read_text() for path in texts}
    return files | {path.relative_to(source).with_suffix(".wav.opus"): path for path in audio}


def librispeech_files(source: Path) -> Files:
    """All of train-clean-5, and the first few utterances of each dev-clean speaker."""
    source = source / LIBRISPEECH if (source / LIBRISPEECH).is_dir() else source
    train = sorted(source.glob("train-clean-5/*/*/*.trans.txt"))
    dev = [min(speaker.glob("*/*.trans.txt")) for speaker in source.glob("dev-clean/*/")]
    if not (train and dev):
        raise SystemExit(f"{source} must hold train-clean-5 and dev-clean")
    files: Files = {}
    for chapter in (*train, *dev):
        lines = chapter.read_text().splitlines()[: DEV_PER_SPEAKER if chapter in dev else None]
        files[chapter.relative_to(source)] = "".join(f"{line}\n" for line in lines)
        for audio in (chapter.with_name(f"{line.split()[0]}.flac") for line in lines):
            files[audio.relative_to(source).with_suffix(".flac.opus")] = audio
    return files


def pack_audio(files: Files, folder: Path, kbits: int) -> None:
    from asr.core.files import atomic

    if folder.exists():
        return
    with atomic(folder) as scratch, ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: _pack_file(files[name], scratch / name, kbits), files))


def _pack_file(source: Path | str, target: Path, kbits: int) -> None:
    import av

    from asr.audio.reading import read_audio
    from asr.core.records import SAMPLE_RATE

    target.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(source, str):
        target.write_text(source)
        return
    frame = av.AudioFrame.from_ndarray(read_audio(source)[None], "flt", "mono")
    frame.sample_rate = SAMPLE_RATE
    with av.open(str(target), "w") as container:
        stream = container.add_stream("libopus", SAMPLE_RATE, {"frame_duration": "60"}, layout="mono")
        stream.bit_rate = 1000 * kbits
        container.mux([*stream.encode(frame), *stream.encode(None)])


def unpack_audio(folder: Path, out: Path) -> None:
    """Back into the corpus's own layout and formats, which are also far quicker to read than Opus."""
    import soundfile

    from asr.audio.reading import read_audio
    from asr.core.records import SAMPLE_RATE

    def unpack(path: Path) -> None:
        target = out / path.relative_to(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".opus":
            soundfile.write(target.with_suffix(""), read_audio(path).clip(-1, 1), SAMPLE_RATE, "PCM_16")
        else:
            target.write_bytes(path.read_bytes())

    with ThreadPoolExecutor() as pool:
        list(pool.map(unpack, filter(Path.is_file, folder.rglob("*"))))


if __name__ == "__main__":
    unpack_audio(*map(Path, sys.argv[1:]))
