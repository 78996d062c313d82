"""CMU's general English trigram, from the `pocketsphinx` package, as an ARPA file.

The package's own writer stops at a wrong count of bigrams, so this reads the arrays of its binary file. The n-grams
there form a tree that starts from their last word. A sample of them is checked against the package's own scores.
"""

import argparse
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pocketsphinx
from numpy.typing import NDArray

SIZES_AT = 20  # bytes into the file
TABLES_AT = 36
LEVEL_BITS = 16  # a probability or back-off weight is one of so many levels
LOG10_OF_BASE = math.log10(1.0001)
UNIGRAM = np.dtype([("log_prob", "<f4"), ("backoff", "<f4"), ("first_child", "<u4")])
CHECKED = 1000  # n-grams of each length


class Section(NamedTuple):
    words: NDArray[np.int64]  # [n-grams, n]
    log_probs: NDArray[np.float32]  # to the base 1.0001
    backoffs: NDArray[np.float32] | None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, help="the .arpa file to write")
    out = parser.parse_args().out
    source = pocketsphinx.get_model_path("en-us/en-us.lm.bin")
    vocabulary, sections = read_trigram(Path(source).read_bytes())
    check(vocabulary, sections, pocketsphinx.NGramModel.readfile(source))
    with out.open("x", encoding="utf-8") as file:
        file.write("\\data\\\n")
        file.writelines(f"ngram {length}={len(section.words)}\n" for length, section in enumerate(sections, 1))
        for length, section in enumerate(sections, 1):
            file.write(f"\n\\{length}-grams:\n")
            columns = [_in_base_10(section.log_probs), list(map(" ".join, vocabulary[section.words].tolist()))]
            if section.backoffs is not None:
                columns.append(_in_base_10(section.backoffs))
            file.writelines("\t".join(line) + "\n" for line in zip(*columns, strict=True))
        file.write("\n\\end\\\n")


def read_trigram(content: bytes) -> tuple[NDArray[np.object_], list[Section]]:
    word_count, bigram_room, trigram_room = np.frombuffer(content, "<u4", 3, SIZES_AT).tolist()
    levels = np.frombuffer(content, "<f4", 3 << LEVEL_BITS, TABLES_AT).reshape(3, -1)
    offset = TABLES_AT + levels.nbytes
    unigrams = np.frombuffer(content, UNIGRAM, word_count + 1, offset)
    offset += unigrams.nbytes
    word_bits = word_count.bit_length()
    bigram_bits = [word_bits, LEVEL_BITS, LEVEL_BITS, trigram_room.bit_length()]
    (earlier, backoff, log_prob, first_child), offset = _unpack(content, offset, bigram_room + 1, bigram_bits)
    (earliest, trigram_log_prob), offset = _unpack(content, offset, trigram_room + 1, [word_bits, LEVEL_BITS])
    vocabulary = np.array(content[offset + 4 :].decode().split("\0")[:word_count], object)

    words = np.arange(word_count)[:, None]
    pairs = _children(words, unigrams["first_child"], earlier)
    triples = _children(pairs, first_child, earliest)
    return vocabulary, [
        Section(words, unigrams["log_prob"][:-1], unigrams["backoff"][:-1]),
        Section(pairs, levels[0, log_prob[: len(pairs)]], levels[1, backoff[: len(pairs)]]),
        Section(triples, levels[2, trigram_log_prob[: len(triples)]], None),
    ]


def check(vocabulary: NDArray[np.object_], sections: list[Section], model: pocketsphinx.NGramModel) -> None:
    for section in sections:
        for row in np.random.default_rng(0).integers(len(section.words), size=CHECKED):
            words = vocabulary[section.words[row]].tolist()
            if abs(model.prob(words[::-1]) - section.log_probs[row]) > 2:  # it rounds to whole numbers
                raise SystemExit(f"this release of pocketsphinx has another layout: '{' '.join(words)}' was misread")


def _unpack(content: bytes, offset: int, rows: int, bits: list[int]) -> tuple[list[NDArray[np.int64]], int]:
    """The columns of a table whose rows are packed bit after bit, and the offset after it."""
    size = math.ceil(rows * sum(bits) / 8)
    from_each_byte = np.ndarray((size,), "<i8", content, offset, strides=(1,))
    columns = []
    place = np.arange(rows) * sum(bits)
    for width in bits:
        columns.append((from_each_byte[place // 8] >> place % 8) & ((1 << width) - 1))
        place += width
    return columns, offset + size + 8


def _children(parents: NDArray, first_child: NDArray, earlier_words: NDArray) -> NDArray[np.int64]:
    """The n-grams that are one word longer than `parents`, at the front."""
    later_words = parents.repeat(np.diff(first_child[: len(parents) + 1]), axis=0)
    return np.column_stack([earlier_words[: len(later_words)], later_words])


def _in_base_10(logarithms: NDArray[np.float32]) -> list[str]:
    return [f"{value * LOG10_OF_BASE:.5f}" for value in logarithms.tolist()]


if __name__ == "__main__":
    main()
