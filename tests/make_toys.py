"""Train the models in tests/toys again: `python tests/make_toys.py [FOLDER]`.

Where training ends depends on the processor's rounding. So tests of exact words and times use stored weights, and a
few of them may need new figures after this.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from tones import CORPUS_SIZES, LEARNS, TOYS, train_arguments, write_librispeech

from asr.cli import main


def make_toys(out, *overrides):
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        corpus = write_librispeech(scratch / "corpus", CORPUS_SIZES)
        assert main(["prepare", "librispeech", str(corpus), str(scratch / "data")]) == 0
        for kind, settings in TOYS.items():
            assert main(train_arguments(scratch / "data", scratch / kind, *LEARNS, *settings, *overrides)) == 0
            shutil.copytree(scratch / kind / "model", out / kind, dirs_exist_ok=True)


if __name__ == "__main__":
    make_toys(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("toys"))
