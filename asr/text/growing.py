"""A vocabulary with more pieces. The old ones keep their labels, and the new ones follow them."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import sentencepiece
from sentencepiece import sentencepiece_model_pb2

from asr.text.tokenizer import WORD_START, Tokenizer

USUAL_PIECES = 256  # at most, beside the new characters
MIN_USES = 10  # a piece that is rarer in the transcripts could not be learnt
COMMONEST_WORDS = 5_000  # of which pieces are made
MAX_PIECE_LENGTH = 16


def grow_tokenizer(tokenizer: Tokenizer, texts: Sequence[str], pieces: int | None = None) -> Tokenizer:
    """`tokenizer` with the characters that it lacks for `texts`, and up to so many longer `pieces`.

    Without a number, longer pieces are made only around the new characters, so that no old text is spelt differently.
    """
    description: Any = sentencepiece_model_pb2.ModelProto.FromString(tokenizer.proto)  # type: ignore[attr-defined]
    scores = {entry.piece: entry.score for entry in description.pieces}
    lowest = min(scores.values())
    as_stored = sentencepiece.SentencePieceProcessor(model_proto=tokenizer.proto).normalize
    characters = {stored for lacking in tokenizer.lacking(texts) for stored in as_stored(lacking)} - scores.keys()
    if not (characters or pieces):
        return tokenizer
    for character in sorted(characters):
        scores[character] = lowest
        description.pieces.add(piece=character, score=lowest)
    if tokenizer.kind in ("bpe", "unigram"):
        words = _spelt_words(Tokenizer(description.SerializeToString()), texts)
        merges = _merges(words, USUAL_PIECES if pieces is None else pieces, characters if pieces is None else None)
        for order, (left, right) in enumerate(merges, 1):
            if left + right not in scores:
                # BPE merges in the order of the scores. A unigram model takes the spelling whose scores sum highest.
                scores[left + right] = lowest - order if tokenizer.kind == "bpe" else scores[left] + scores[right] + 1
                description.pieces.add(piece=left + right, score=scores[left + right])
    return Tokenizer(description.SerializeToString())


def _spelt_words(tokenizer: Tokenizer, texts: Sequence[str]) -> dict[tuple[str, ...], int]:
    """How often each of the commonest words comes, by its pieces."""
    counts = dict(Counter(word for text in texts for word in text.split()).most_common(COMMONEST_WORDS))
    spelt: Counter[tuple[str, ...]] = Counter()
    for labels, count in zip(tokenizer.encode(list(counts)), counts.values(), strict=True):
        spelt[tuple(tokenizer.pieces[label] for label in labels)] += count
    return spelt


def _merges(words: dict[tuple[str, ...], int], most: int, around: set[str] | None) -> list[tuple[str, str]]:
    """Byte-pair encoding, carried on from the pieces that `words` are in."""
    merges: list[tuple[str, str]] = []
    if around is not None:
        words = {word: count for word, count in words.items() if around.intersection("".join(word))}
    while len(merges) < most:
        pairs: Counter[tuple[str, str]] = Counter()
        for word, count in words.items():
            for pair in pairwise(word):
                pairs[pair] += count
        common = (pair for pair, count in pairs.most_common() if count >= MIN_USES)
        best = next((pair for pair in common if _may_be_a_piece("".join(pair), around)), None)
        if best is None:
            break
        merges.append(best)
        words = {_merged(word, best) if best[0] in word else word: count for word, count in words.items()}
    return merges


def _may_be_a_piece(piece: str, around: set[str] | None) -> bool:
    """Marks and digits stay pieces of their own."""
    letters = piece.removeprefix(WORD_START)
    is_of_a_word = all(unicodedata.category(letter)[0] in "LM" for letter in letters)
    return is_of_a_word and len(piece) <= MAX_PIECE_LENGTH and (around is None or not around.isdisjoint(piece))


def _merged(word: tuple[str, ...], pair: tuple[str, str]) -> tuple[str, ...]:
    pieces: list[str] = []
    for piece in word:
        if pieces and (pieces[-1], piece) == pair:
            pieces[-1] += piece
        else:
            pieces.append(piece)
    return tuple(pieces)
