"""Everything that a model is stored as, and the one way to open any of them. See docs/architecture.md."""

import re
from pathlib import Path

from asr.errors import InputError
from asr.ownership import Input
from asr.store import parakeet
from asr.store.checkpoint import CHECKPOINTS, load_checkpoint, newest_checkpoint
from asr.store.folder import CONFIG, MODEL, TOKENIZER, WEIGHTS, StoredModel, load_folder, read_description
from asr.text import Tokenizer

__all__ = ["StoredModel", "is_exported", "model_input", "open_model", "open_tokenizer"]


def is_exported(path: Path) -> bool:
    return (path / "encoder.onnx").is_file()


def open_model(path: Path) -> StoredModel:
    """A checkpoint, a model folder, a Hugging Face id, or a run folder: its model, or else its newest checkpoint."""
    if path.is_file():
        return load_checkpoint(path).model()
    if not path.exists():
        path = _download(path)
    if is_exported(path):
        raise InputError(f"{path} is an exported folder, which only runs; give the model that it came from")
    for folder in (path, path / MODEL):
        if (folder / WEIGHTS).is_file():
            is_foreign = (folder / "config.json").is_file() and not (folder / CONFIG).exists()
            return parakeet.load_parakeet(folder) if is_foreign else load_folder(folder)
    if checkpoint := newest_checkpoint(path / CHECKPOINTS):
        return checkpoint.model()
    raise InputError(f"{path} holds no model: no {WEIGHTS}, {MODEL}/, {CHECKPOINTS}/ or encoder.onnx")


def open_tokenizer(path: Path) -> Tokenizer:
    return read_description(path)[1] if is_exported(path) else open_model(path).tokenizer


def model_input(path: Path) -> Input:
    """A model as the source of a result. A run is one source, whichever of its checkpoints or models is named."""
    if _is_hub_id(path):
        return Input(path.as_posix())
    path = path.absolute()
    if path.parent.name == CHECKPOINTS:
        return Input(path.parent.parent)
    is_of_a_run = path.name.partition("-step-")[0] == MODEL and (path.parent / CHECKPOINTS).is_dir()
    return Input(path.parent if is_of_a_run else path)


def _is_hub_id(path: Path) -> bool:
    """A name is an id only if it has the form owner/name and no folder here has the owner's name."""
    is_like_one = re.fullmatch(r"\w[\w-]*/\w[\w.-]*", path.as_posix()) and path.suffix != ".ckpt"
    return bool(is_like_one) and not Path(path.parts[0]).exists()


def _download(path: Path) -> Path:
    name = path.as_posix()
    if not _is_hub_id(path):
        raise InputError(f"model {path} does not exist")
    import huggingface_hub

    files = [*parakeet.FILES, CONFIG, TOKENIZER]
    cached = huggingface_hub.try_to_load_from_cache(name, WEIGHTS)
    if isinstance(cached, str):  # so a command needs no network, and its results never change unasked
        folder = Path(cached).parent
        if any(all((folder / file).exists() for file in kind) for kind in (parakeet.FILES, [CONFIG, TOKENIZER])):
            return folder
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=files))
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(
            f"model {name} does not exist here, and fetching it from Hugging Face failed: {cause}"
        ) from None
