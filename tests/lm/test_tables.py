"""Reading ARPA files into tables, and the cache of converted ones."""

import gzip
import math
import random
from itertools import product
from unittest.mock import patch

import arpa
import numpy as np
import pytest

import asr
from asr.lm import ngram, reading
from asr.lm.ngram import NGram

WORDS = ["a", "ab", "b", "ba", "é"]


def pruned_arpa(seed, order=4):
    """Random n-grams in no order. Each one's history is listed, but often not its suffix, as after pruning."""
    rng = random.Random(seed)
    sections = [[(unit,) for unit in ("<s>", "</s>", "<unk>", *WORDS)]]
    while len(sections) < order:
        longer = [(*history, word) for history, word in product(sections[-1], WORDS)]
        sections.append(rng.sample(longer, len(longer) // 2))
    lines = ["\\data\\", *(f"ngram {length}={len(section)}" for length, section in enumerate(sections, 1))]
    for length, section in enumerate(sections, 1):
        lines += ["", f"\\{length}-grams:"]
        for units in section:
            backoff = f"\t{rng.uniform(-1, 0.2):.4f}" if length < order and rng.random() < 0.8 else ""
            lines.append(f"{rng.uniform(-4, -0.1):.4f}\t{' '.join(units)}{backoff}")
    return "\n".join([*lines, "", "\\end\\", ""])


def saved(folder, text):
    (folder / "lm.arpa").write_bytes(text.encode())
    return folder / "lm.arpa"


def total(model, words):
    history, log_prob = model.start, 0.0
    for word in (*words, "</s>"):
        gain, history = model.score(history, word)
        log_prob += gain
    return log_prob


def is_same(one, other):
    return one.spellings == other.spellings and all(map(np.array_equal, one.tables, other.tables))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(ngram, "CACHED_FROM_BYTES", 0)
    return tmp_path / "cache"


@pytest.mark.parametrize("order", [1, 2, 3, 5])
def test_a_pruned_lm_read_in_small_blocks_scores_as_the_arpa_package_does(tmp_path, monkeypatch, order):
    monkeypatch.setattr(reading, "CHARACTERS_AT_ONCE", 300)
    text, rng = pruned_arpa(order, order), random.Random(0)
    ours, (theirs,) = NGram(saved(tmp_path, text)), arpa.loads(text)
    for _ in range(200):
        words = rng.choices([*WORDS, "z"], k=rng.randint(1, 9))
        assert total(ours, words) == pytest.approx(theirs.log_s(words) * math.log(10), abs=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeffWritten by another tool\n\n" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\t", "  ").replace("\n", " \n\n "),
        lambda text: text.replace("<unk>", "<UNK>").replace("ngram 2=", "ngram  2 =   "),
        lambda text: text.removesuffix("\n\n\\end\\\n"),
        lambda text: text + "notes after the end\n",
        lambda text: text.replace("\n\n\\1", "\nngram 5=0\n\n\\1"),
    ],
)
def test_arpa_files_as_tools_write_them(tmp_path, change):
    expected = NGram(saved(tmp_path, pruned_arpa(0)))
    assert is_same(NGram(saved(tmp_path, change(pruned_arpa(0)))), expected)


def test_an_ngram_that_no_history_reaches_is_skipped_with_a_warning(tmp_path, caplog):
    text = "\\data\\\nngram 1=2\nngram 2=1\nngram 3=2\n\\1-grams:\n-1 a -1\n-2 b\n\\2-grams:\n-3 a b\n"
    model = NGram(saved(tmp_path, text + "\\3-grams:\n-4 b b a\n-5 a b z\n\\end\\\n"))
    assert total(model, "abba") == pytest.approx(-8 * math.log(10) + reading.UNLISTED)
    assert "skipped 2 n-grams" in caplog.text


def test_damage_is_named_in_any_block(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "CHARACTERS_AT_ONCE", 300)
    lines = pruned_arpa(0).split("\n")
    for line, message in [("-1 a b", "line 151: not a log-probability and a 4-gram"), (lines[149], "4-gram twice")]:
        with pytest.raises(asr.InputError, match=message):
            NGram(saved(tmp_path, "\n".join([*lines[:150], line, *lines[151:]])))
    (tmp_path / "cut.arpa.gz").write_bytes(gzip.compress(pruned_arpa(0).encode())[:-99])
    with pytest.raises(asr.InputError, match=r"cut\.arpa\.gz is not an ARPA file"):
        NGram(tmp_path / "cut.arpa.gz")


def test_a_large_lm_is_converted_once_and_again_if_it_or_its_copy_changes(tmp_path, cache):
    path = saved(tmp_path, pruned_arpa(0))
    with patch.object(reading, "read_arpa", side_effect=reading.read_arpa) as read:
        first, second = NGram(path), NGram(path)
        assert read.call_count == 1 and is_same(first, second) and isinstance(second.tables.unit.base, np.memmap)
        changed = NGram(saved(tmp_path, pruned_arpa(1, order=3)))
        assert read.call_count == 2 and not is_same(first, changed)
        expected = total(changed, WORDS)
        (stored,) = cache.rglob("log_prob.npy")
        stored.write_bytes(stored.read_bytes()[:-9])
        assert total(NGram(path), WORDS) == expected and read.call_count == 3


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, cache, caplog):
    cache.write_text("a file")
    assert NGram(saved(tmp_path, pruned_arpa(0))).vocabulary == WORDS
    assert "converted again at each start" in caplog.text
