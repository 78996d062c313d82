from folders import TESTS
from make_toys import make_toys
from tones import TOYS

from asr.store import open_model


def test_the_script_makes_models_like_the_stored_ones(tmp_path):
    make_toys(tmp_path, "trainer.max_steps=1", "data.dev=[]")
    for kind in TOYS:
        made, stored = open_model(tmp_path / kind), open_model(TESTS / "toys" / kind)
        assert made.tokenizer.pieces == stored.tokenizer.pieces and made.config["encoder"] == stored.config["encoder"]
        assert {name: w.shape for name, w in made.weights.items()} == {n: w.shape for n, w in stored.weights.items()}
