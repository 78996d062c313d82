"""The kinds of folder that hold a model's weights: ours, and other people's. `nemo` reads single archives."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from asr.core.errors import InputError
from asr.store import model_folder
from asr.store.importers import parakeet
from asr.store.model_folder import StoredModel


class Importer(NamedTuple):
    files: Sequence[str]  # what it reads beside the weights; the first marks a folder as one of its kind
    load: Callable[[Path], StoredModel]  # the folder as a config, tokenizer and weights for our own network
    check: Callable[[Path], object]  # raises if `files` alone show that it cannot be loaded

    def recognises(self, folder: Path) -> bool:
        return (folder / self.files[0]).is_file()


IMPORTERS = (  # the first that recognises a folder reads it
    Importer([model_folder.CONFIG, model_folder.TOKENIZER], model_folder.load_folder, model_folder.read_description),
    Importer(parakeet.FILES, parakeet.load_parakeet, parakeet.read_architecture),
)


def import_folder(folder: Path) -> StoredModel:
    for importer in IMPORTERS:
        if importer.recognises(folder):
            return importer.load(folder)
    raise InputError(f"{folder} holds weights but no {' or '.join(importer.files[0] for importer in IMPORTERS)}")
