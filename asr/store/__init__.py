"""Everything that a model is stored as, and the one way to open any of them. See docs/architecture.md."""

from contextlib import suppress
from pathlib import Path

from asr.core.errors import InputError
from asr.core.ownership import Input, file_digest, text_digest
from asr.store import hub
from asr.store.checkpoint import CHECKPOINTS, load_checkpoint, newest_checkpoint, step_checkpoints
from asr.store.importers import import_folder, nemo
from asr.store.model_folder import MODEL, StoredModel, read_description
from asr.store.shards import WEIGHTS, is_sharded
from asr.text.tokenizer import Tokenizer

__all__ = [
    "StoredModel",
    "is_exported",
    "is_unfinished_run",
    "lasting_name",
    "model_digest",
    "model_input",
    "open_model",
    "open_tokenizer",
]


def is_exported(path: Path) -> bool:
    return (path / "encoder.onnx").is_file()


def is_unfinished_run(path: Path) -> bool:
    """Whether `open_model` would take a checkpoint from it."""
    return not (is_exported(path) or _weights_folder(path)) and bool(step_checkpoints(path / CHECKPOINTS))


def open_model(path: Path) -> StoredModel:
    """A checkpoint, model folder, NeMo archive or Hugging Face id. Of a run, its model or its newest checkpoint."""
    if hub.is_hub_id(path):
        path = hub.download(path.as_posix())
    if path.is_file():
        return nemo.load_archive(path) if path.suffix.lower() == nemo.SUFFIX else load_checkpoint(path).model()
    if not path.exists():
        raise InputError(f"model {path} does not exist")
    if is_exported(path):
        raise InputError(f"{path} is an exported folder, which only runs; give the model that it came from")
    if folder := _weights_folder(path):
        return import_folder(folder)
    if checkpoint := newest_checkpoint(path / CHECKPOINTS):
        return checkpoint.model()
    raise InputError(f"{path} holds no model: no {WEIGHTS}, {MODEL}/, {CHECKPOINTS}/ or encoder.onnx")


def open_tokenizer(path: Path) -> Tokenizer:
    return read_description(path)[1] if is_exported(path) else open_model(path).tokenizer


def lasting_name(path: Path, model: StoredModel) -> str:
    """A name for the `model` opened from `path` that holds in any working directory, and when the hub's moves on."""
    if not hub.is_hub_id(path):
        return str(path.absolute())
    snapshot = model.source if model.source.is_dir() else model.source.parent  # it is named after its commit
    return f"{path.as_posix().partition('@')[0]}@{snapshot.name}"


def model_input(path: Path) -> Input:
    """A model as the source of a result. A run is one source, whichever of its checkpoints or models is named."""
    if hub.is_hub_id(path):
        return Input(path.as_posix().partition("@")[0])
    path = path.absolute()
    if path.parent.name == CHECKPOINTS:
        return Input(path.parent.parent)
    is_of_a_run = path.name.partition("-step-")[0] == MODEL and (path.parent / CHECKPOINTS).is_dir()
    return Input(path.parent if is_of_a_run else path)


def model_digest(path: Path) -> str | None:
    """It changes when the weights that `path` stands for do. None if there are none to read."""
    if hub.is_hub_id(path):
        return text_digest([path.as_posix()])
    folder = path if is_exported(path) else _weights_folder(path)
    if folder:
        files = sorted(file for file in folder.iterdir() if file.suffix in (".safetensors", ".onnx", ".weights"))
    else:
        files = step_checkpoints(path / CHECKPOINTS)[-1:] or [path]
    with suppress(OSError):
        return text_digest(map(file_digest, files))
    return None


def _weights_folder(path: Path) -> Path | None:
    return next((folder for folder in (path, path / MODEL) if (folder / WEIGHTS).is_file() or is_sharded(folder)), None)
