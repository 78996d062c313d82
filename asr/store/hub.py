"""Models on the Hugging Face hub, named owner/name or owner/name@revision."""

import re
from pathlib import Path

from asr.core.errors import InputError
from asr.store.importers import IMPORTERS
from asr.store.shards import WEIGHT_PATTERNS, has_all_weights

DESCRIPTIONS = [importer.files for importer in IMPORTERS]


def is_hub_id(path: Path) -> bool:
    """A name is an id only if it has the form of one and no folder here has the owner's name."""
    is_like_one = re.fullmatch(r"\w[\w-]*/\w[\w.-]*(@\w[\w./-]*)?", path.as_posix()) and path.suffix != ".ckpt"
    return bool(is_like_one) and not Path(path.parts[0]).exists()


def download(name: str) -> Path:
    """Its folder in the cache. A whole one is used as it is, so no network is needed and no result changes unasked."""
    import huggingface_hub

    repository, _, revision = name.partition("@")
    try:
        for files in DESCRIPTIONS:
            cached = huggingface_hub.try_to_load_from_cache(repository, files[0], revision=revision or None)
            if isinstance(cached, str) and _is_whole(Path(cached).parent):
                return Path(cached).parent
        patterns = [*WEIGHT_PATTERNS, *(file for files in DESCRIPTIONS for file in files)]
        folder = huggingface_hub.snapshot_download(repository, revision=revision or None, allow_patterns=patterns)
    except Exception as error:  # the errors of its HTTP and storage clients share no narrower base
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"model {name} does not exist here, and fetching it from Hugging Face failed: {cause}"
        ) from None
    return Path(folder)


def _is_whole(folder: Path) -> bool:
    return has_all_weights(folder) and any(all((folder / file).exists() for file in files) for files in DESCRIPTIONS)
