"""Words or phrases as a tree. A node stands for the first letters of one or more of them.

Its steps are *codes*: UTF-8 bytes for an LM's words, and characters for hotwords.
"""

import numpy as np
from numba import njit

from asr.core.kernels import helper
from asr.lm.ngram import NGram
from asr.lm.tables import FIRST_UNIGRAM, MARKS, MISSING, bisect

ROOT = 0
NEWLINE = ord("\n")

NODE = np.dtype(
    [
        ("code", "i4"),  # its last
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
    return build_tree(spellings, starts, probabilities, first_unit=len(MARKS))


def build_tree(spellings: np.ndarray, starts: np.ndarray, probabilities: np.ndarray, first_unit: int = 0) -> np.ndarray:
    """`spellings` are the codes of sorted units, each with a newline after it. The tree begins at `first_unit`."""
    nodes = np.zeros(len(spellings) + 1, NODE)
    nodes["first_unit"][ROOT] = first_unit
    nodes["end_unit"][ROOT] = len(starts)
    return nodes[: _grow(nodes, spellings, starts.copy(), probabilities)].copy()


@njit(cache=True)
def _grow(nodes: np.ndarray, spellings: np.ndarray, cursors: np.ndarray, probabilities: np.ndarray) -> int:
    """Breadth first, from the root. `cursors` holds the place of each word's next code. Returns the nodes' number."""
    count = 1
    parent = ROOT
    while parent < count:
        node = nodes[parent]
        node.unit = MISSING
        node.first_child = count
        for unit in range(node.first_unit, node.end_unit):
            node.unigram_mass += probabilities[unit]
            code = spellings[cursors[unit]]
            cursors[unit] += 1
            if code == NEWLINE:
                node.unit = unit
                continue
            if count == node.first_child or nodes[count - 1].code != code:
                nodes[count].code = code
                nodes[count].first_unit = unit
                count += 1
            nodes[count - 1].end_unit = unit + 1
        node.end_child = count
        parent += 1
    return count


@helper
def child(nodes: np.ndarray, parent: int, code: int) -> int:
    """The node after one more code, or MISSING once no word starts so."""
    if parent == MISSING:
        return MISSING
    end = nodes[parent].end_child
    node = bisect(nodes["code"], nodes[parent].first_child, end, code)
    return node if node < end and nodes[node].code == code else MISSING
