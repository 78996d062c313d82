"""An LM's words as a tree of their UTF-8 bytes. A node stands for the first letters of one or more words."""

import numpy as np
from numba import njit

from asr.core.kernels import helper
from asr.lm.ngram import NGram
from asr.lm.tables import FIRST_UNIGRAM, MARKS, MISSING

ROOT = 0
NEWLINE = ord("\n")

NODE = np.dtype(
    [
        ("byte", "i4"),  # its last
        ("first_child", "i4"),  # its children are the nodes from first_child to before end_child
        ("end_child", "i4"),
        ("first_unit", "i4"),  # the words that start so are the units from first_unit to before end_unit
        ("end_unit", "i4"),
        ("unit", "i4"),  # the word that ends here, or MISSING
        ("unigram_mass", "f8"),  # the probability of all those words, with no history
    ]
)


def build_lexicon(model: NGram) -> np.ndarray:
    """An array of NODE."""
    spellings = np.frombuffer(model.spellings.encode(), np.uint8)
    starts = np.flatnonzero(np.r_[True, spellings[:-1] == NEWLINE])
    probabilities = np.exp(model.tables.log_prob[FIRST_UNIGRAM : FIRST_UNIGRAM + len(starts)], dtype=np.float64)
    nodes = np.zeros(len(spellings), NODE)
    nodes["first_unit"][ROOT] = len(MARKS)
    nodes["end_unit"][ROOT] = len(starts)
    return nodes[: _grow(nodes, spellings, starts, probabilities)].copy()


@njit(cache=True)
def _grow(nodes: np.ndarray, spellings: np.ndarray, cursors: np.ndarray, probabilities: np.ndarray) -> int:
    """Breadth first, from the root. `cursors` holds the place of each word's next byte. Returns the nodes' number."""
    count = 1
    parent = ROOT
    while parent < count:
        node = nodes[parent]
        node.unit = MISSING
        node.first_child = count
        for unit in range(node.first_unit, node.end_unit):
            node.unigram_mass += probabilities[unit]
            byte = spellings[cursors[unit]]
            cursors[unit] += 1
            if byte == NEWLINE:
                node.unit = unit
                continue
            if count == node.first_child or nodes[count - 1].byte != byte:
                nodes[count].byte = byte
                nodes[count].first_unit = unit
                count += 1
            nodes[count - 1].end_unit = unit + 1
        node.end_child = count
        parent += 1
    return count


@helper
def child(nodes: np.ndarray, parent: int, byte: int) -> int:
    """The node after one more byte, or MISSING once no word starts so."""
    if parent != MISSING:
        for node in range(nodes[parent].first_child, nodes[parent].end_child):
            if nodes[node].byte == byte:
                return node
    return MISSING
