"""Mixed, padded and transformed cuts, which Lhotse's own classes turn into samples."""

import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from asr.audio.samples import Channels
from asr.core.errors import InputError

UNUSED_FIELDS = ("features", "custom")  # Lhotse might open whatever they name


def audio_sources(node: Any) -> Iterator[dict[str, Any]]:
    """The sources anywhere in a cut's JSON, as in its tracks and impulse responses. All must be plain files."""
    if isinstance(node, dict):
        for source in node.get("sources") or ():
            if source["type"] == "command":
                raise InputError(f"its audio comes from a command, which is not run: {source['source']}")
            if source["type"] != "file":
                raise InputError(f"its audio is of type '{source['type']}', and not a file")
            yield source
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from audio_sources(child)


def parse_cut(fields: dict[str, Any]) -> Any:
    """Lhotse's object for a cut's JSON."""
    from lhotse.cut.set import deserialize_cut  # it loads PyTorch

    return deserialize_cut(without_unused(fields))


def load_cut(text: str, first_file: str) -> tuple[Channels, int]:
    """The samples and rate of a cut whose paths start at the folder of its `first_file`."""
    from lhotse.audio.backend import audio_backend

    try:
        fields = json.loads(text)
        for source in audio_sources(fields):
            source["source"] = os.path.join(os.path.dirname(first_file), source["source"])  # noqa: PTH118, PTH120
            if not os.path.isfile(source["source"]):  # noqa: PTH113 (Path raises on a long name)
                raise InputError(f"{source['source']} is missing, or is not a plain file")
        cut = parse_cut(fields)
        with audio_backend("LibsndfileBackend"):  # the others start programs
            try:
                samples = cut.load_audio()
            except Exception as error:  # Lhotse restores its back end only if the block ends well
                samples = error
        if isinstance(samples, Exception):
            raise samples
    except Exception as error:  # Lhotse raises errors of every kind, assertions among them
        raise InputError(f"cannot read the cut of {first_file}: {str(error).strip().partition(chr(10))[0]}") from None
    if not np.isfinite(samples).all():
        raise InputError(f"cannot read the cut of {first_file}: some samples are not finite")
    return np.asarray(samples, np.float32), cut.sampling_rate


def without_unused(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: without_unused(value) for key, value in node.items() if key not in UNUSED_FIELDS}
    return [without_unused(item) for item in node] if isinstance(node, list) else node
