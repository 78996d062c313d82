"""Models on the Hugging Face hub, named owner/name or owner/name@revision."""

import re
from pathlib import Path

from asr.core.errors import InputError
from asr.store.importers import IMPORTERS, nemo
from asr.store.shards import INDEX, WEIGHT_PATTERNS, WEIGHTS, has_all_weights

DESCRIPTIONS = [importer.files for importer in IMPORTERS]


def is_hub_id(path: Path) -> bool:
    """A name is an id only if it has the form of one and no folder here has the owner's name."""
    is_like_one = re.fullmatch(r"\w[\w-]*/\w[\w.-]*(@\w[\w./-]*)?", path.as_posix())
    return bool(is_like_one) and path.suffix not in (".ckpt", nemo.SUFFIX) and not Path(path.parts[0]).exists()


def download(name: str) -> Path:
    """Its folder or archive in the cache.

    A whole one is used as it is, so no network is needed and no result changes unasked.
    """
    repository, _, revision = name.partition("@")
    try:
        return _cached(repository, revision or "main") or _fetch(repository, revision or "main")
    except InputError:
        raise
    except Exception as error:  # the errors of its HTTP and storage clients share no narrower base
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"model {name} does not exist here, and fetching it from Hugging Face failed: {cause}"
        ) from None


def _cached(repository: str, revision: str) -> Path | None:
    import huggingface_hub

    for files in DESCRIPTIONS:
        cached = huggingface_hub.try_to_load_from_cache(repository, files[0], revision=revision)
        if isinstance(cached, str) and _is_whole(Path(cached).parent):
            return Path(cached).parent
    archive = huggingface_hub.try_to_load_from_cache(repository, _usual_archive(repository), revision=revision)
    return Path(archive) if isinstance(archive, str) else None


def _fetch(repository: str, revision: str) -> Path:
    """The config comes first, so that no weights are fetched for a model that could not be opened."""
    import huggingface_hub

    def fetch(patterns: list[str]) -> Path:
        return Path(huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=patterns))

    listing = huggingface_hub.HfApi().model_info(repository, revision=revision)
    names = {file.rfilename for file in listing.siblings or ()}
    archives = sorted(name for name in names if name.endswith(nemo.SUFFIX))
    importer = next((importer for importer in IMPORTERS if importer.files[0] in names), None)
    if importer and not names.isdisjoint([WEIGHTS, INDEX]):
        try:
            importer.check(fetch(list(importer.files)))
            return fetch(WEIGHT_PATTERNS)
        except InputError:
            if not archives:
                raise
    if not archives:
        raise InputError(f"{repository} holds no model: it has no {WEIGHTS} with a config, and no {nemo.SUFFIX} file")
    archive = _usual_archive(repository) if _usual_archive(repository) in names else archives[0]
    if len(archives) > 1 and archive != _usual_archive(repository):
        raise InputError(f"{repository} holds {', '.join(archives)}; download the one that you want, and give its path")
    files = huggingface_hub.HfFileSystem(skip_instance_cache=True)
    with files.open(f"{repository}/{archive}", revision=revision, block_size=0) as stream:
        nemo.check_start(stream, repository)
    return fetch([archive]) / archive


def _usual_archive(repository: str) -> str:
    return repository.partition("/")[2] + nemo.SUFFIX


def _is_whole(folder: Path) -> bool:
    return has_all_weights(folder) and any(all((folder / file).exists() for file in files) for files in DESCRIPTIONS)
