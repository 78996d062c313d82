"""One step of beam search, once the model has spoken: expand, merge, prune.

For each stream, `expand_merge_prune` fills a pool with candidates: the hypotheses that wait for a later frame, and
each due hypothesis after each blank and each shortlisted label, with each duration. Candidates with the same labels
and the same next frame have the same future, so they are merged as they enter, and their probabilities add up. Only
then are the best ones kept.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from asr.core.kernels import helper
from asr.core.topology import FIRST_BLANK, LABEL, LABEL_AT_CAP
from asr.decoding.ledger import Bonuses
from asr.decoding.state import NONE, Arrays, Rules
from asr.decoding.transfers import Array

Record = Any  # one element of an array of STREAM or HYPOTHESIS; changing its fields changes the array


class Shortlist(NamedTuple):
    """The few log-probabilities that a step needs, with one row for each due hypothesis.

    It holds the hypothesis's likeliest labels, and its *merging* labels: those that turn it into another hypothesis of
    its beam. Without fusion, any other label would give a candidate that is sure to be pruned.
    """

    labels: Array  # [n, K]: the likeliest first, then the merging ones, which may repeat them; NONE is a gap
    label_scores: Array  # [n, K]
    blank_scores: Array  # [n, blanks]
    duration_scores: Array  # [n, durations]


class Pool(NamedTuple):
    """Room for one stream's candidates. The functions that fill it take and return how many it holds."""

    candidates: Array  # of HYPOTHESIS
    table: Array  # a hash table of places in `candidates`, by labels and frame
    top: Array  # the places of the best candidates by score, as `_rank` leaves them
    top_with_promise: Array


@njit(cache=True)
def expand_merge_prune(arrays: Arrays, shortlist: Shortlist, bonuses: Bonuses, rules: Rules) -> None:
    """Replace the hypotheses of each stream that has due ones."""
    pool = _new_pool(arrays, shortlist, rules)
    for stream in arrays.streams:
        if stream.first_row == stream.end_row:
            continue
        pool.table[:] = NONE
        count = _add_waiting(pool, arrays, stream)
        count = _add_blanks(pool, count, arrays, stream, shortlist, rules)
        count = _add_labels(pool, count, arrays, stream, shortlist, bonuses, rules)
        _prune(pool, _recombine(pool, count), arrays, stream, rules)


@njit(cache=True)
def step_without_fusion(arrays: Arrays, symbols: Array, durations: Array, rules: Rules) -> None:
    """A whole step from the joint's scores in one call, since for a small model a call costs as much as its work."""
    labels, label_scores = pick_labels(arrays, symbols, rules.vocab_size, min(rules.width, rules.vocab_size))
    shortlist = Shortlist(labels, label_scores, symbols[:, rules.vocab_size :].copy(), durations)
    nothing = np.zeros(labels.shape)
    expand_merge_prune(arrays, shortlist, Bonuses(nothing, nothing, np.zeros(labels.shape, np.int64)), rules)


@njit(cache=True)
def pick_labels(arrays: Arrays, symbols: Array, vocab_size: int, likeliest: int) -> tuple[Array, Array]:
    """A shortlist's `labels` and `label_scores`. For so few of each, an insertion sort beats `torch.topk`."""
    slots = len(arrays.hypotheses) // len(arrays.streams)
    labels = np.full((len(symbols), likeliest + slots), NONE)
    scores = np.empty(labels.shape, symbols.dtype)
    list_merging_labels(arrays, labels[:, likeliest:])
    for row in range(len(symbols)):
        lowest = symbols[row, 0]
        for label in range(vocab_size):
            score = symbols[row, label]
            if label < likeliest or score > lowest:
                place = min(label, likeliest - 1)
                while place and scores[row, place - 1] < score:
                    labels[row, place] = labels[row, place - 1]
                    scores[row, place] = scores[row, place - 1]
                    place -= 1
                labels[row, place] = label
                scores[row, place] = score
                lowest = scores[row, min(label, likeliest - 1)]
        for place in range(likeliest, likeliest + slots):
            scores[row, place] = symbols[row, labels[row, place]]
    return labels, scores


@helper
def list_merging_labels(arrays: Arrays, merging: Array) -> None:
    """Fills the start of each row of `merging` [n, slots]."""
    for stream in arrays.streams:
        for row in range(stream.first_row, stream.end_row):
            key = arrays.hypotheses[arrays.due_slots[row]].key
            count = 0
            for slot in range(stream.first_slot, stream.first_slot + stream.size):
                other = arrays.hypotheses[slot]
                if other.parent_key == key:
                    merging[row, count] = other.label
                    count += 1


@helper
def drop_hopeless_labels(arrays: Arrays, shortlist: Shortlist, margin: float) -> None:
    """Make a gap of each label that would leave its hypothesis more than `margin` behind the stream's best."""
    for stream in arrays.streams:
        least = arrays.hypotheses[stream.first_slot].score - margin
        for row in range(stream.first_row, stream.end_row):
            score = arrays.hypotheses[arrays.due_slots[row]].score
            for column in range(shortlist.labels.shape[1]):
                if score + shortlist.label_scores[row, column] < least:
                    shortlist.labels[row, column] = NONE


@njit(cache=True)
def _new_pool(arrays: Arrays, shortlist: Shortlist, rules: Rules) -> Pool:
    largest_beam = 0
    for stream in arrays.streams:
        largest_beam = max(largest_beam, stream.size)
    symbols = shortlist.blank_scores.shape[1] + shortlist.labels.shape[1]
    most = largest_beam * symbols * shortlist.duration_scores.shape[1]
    table_size = 2 << int(np.log2(most) + 1)  # a power of two, at most half full
    candidates = np.empty(most, arrays.hypotheses.dtype)
    rankings = np.empty((2, rules.width), np.int64)
    return Pool(candidates, np.empty(table_size, np.int32), top=rankings[0], top_with_promise=rankings[1])


@helper
def _add_waiting(pool: Pool, arrays: Arrays, stream: Record) -> int:
    """The hypotheses that have jumped ahead compete as they are."""
    count = 0
    for slot in range(stream.first_slot, stream.first_slot + stream.size):
        if arrays.hypotheses[slot].frame != stream.frame:
            pool.candidates[count] = arrays.hypotheses[slot]
            count = _merge(pool.candidates, pool.table, count)
    return count


@helper
def _add_blanks(pool: Pool, count: int, arrays: Arrays, stream: Record, shortlist: Shortlist, rules: Rules) -> int:
    for row in range(stream.first_row, stream.end_row):
        for blank in range(shortlist.blank_scores.shape[1]):
            for duration in range(shortlist.duration_scores.shape[1]):
                frames = rules.moves[FIRST_BLANK + blank, duration]
                if frames == 0:
                    continue  # the lattice has no blank that stays
                log_prob = shortlist.blank_scores[row, blank] + shortlist.duration_scores[row, duration]
                pool.candidates[count] = arrays.hypotheses[arrays.due_slots[row]]
                _move(pool.candidates[count], frames, log_prob, -rules.blank_penalty)
                count = _merge(pool.candidates, pool.table, count)
    return count


@helper
def _add_labels(
    pool: Pool, count: int, arrays: Arrays, stream: Record, shortlist: Shortlist, bonuses: Bonuses, rules: Rules
) -> int:
    move = LABEL_AT_CAP if stream.written + 1 >= rules.max_symbols else LABEL
    columns = shortlist.labels.shape[1]
    # More candidates can only raise these bars, so a label that is below both and merges with nothing is left out.
    bar = _last_place(pool.candidates, count, pool.top, with_promise=False)
    bar_with_promise = bar
    if _keeps_promises(arrays, rules):
        bar_with_promise = _last_place(pool.candidates, count, pool.top_with_promise, with_promise=True)

    for row in range(stream.first_row, stream.end_row):
        source = arrays.hypotheses[arrays.due_slots[row]]
        for column in range(columns):
            label = shortlist.labels[row, column]
            if label == NONE:
                continue
            label_score = shortlist.label_scores[row, column]
            gain = bonuses.gains[row, column]
            promise = bonuses.promises[row, column]
            score = source.score + label_score + gain
            key = _extended_key(source.key, label)
            can_survive = score >= bar or score + promise >= bar_with_promise
            if not (can_survive or _is_in_beam(key, arrays.hypotheses, stream)):
                continue
            if label_score == -np.inf or _is_among(label, shortlist.labels[row], column):
                continue  # barred, or listed twice

            for duration in range(shortlist.duration_scores.shape[1]):
                pool.candidates[count] = source
                candidate = pool.candidates[count]
                candidate.key = key
                candidate.parent_key = source.key
                candidate.label = label
                candidate.label_frame = stream.frame
                candidate.label_log_prob = label_score
                candidate.choice = row * columns + column
                candidate.promise = promise
                future = bonuses.futures[row, column]
                candidate.future = _extended_key(_extended_key(future, source.label), label) if future else 0
                log_prob = label_score + shortlist.duration_scores[row, duration]
                _move(candidate, rules.moves[move, duration], log_prob, gain)
                count = _merge(pool.candidates, pool.table, count)
    return count


@helper
def _recombine(pool: Pool, count: int) -> int:
    """Of candidates with the same future and frame, keep only the best. Returns the new count.

    They differ only in words that the LM has forgotten, so the others would fill the beam and never win.
    """
    candidates = pool.candidates
    table = pool.table
    is_cleared = False
    kept = 0
    for index in range(count):
        new = candidates[index]
        place = kept
        if new.future:
            if not is_cleared:
                table[:] = NONE
                is_cleared = True
            entry = (new.future + 7919 * new.frame) & (len(table) - 1)
            while table[entry] != NONE and not _has_same_future(candidates[table[entry]], new):
                entry = (entry + 1) & (len(table) - 1)
            if table[entry] == NONE:
                table[entry] = kept
            place = table[entry]
        if place != index and (place == kept or new.score > candidates[place].score):
            candidates[place] = new
        kept += place == kept
    return kept


@helper
def _has_same_future(one: Record, other: Record) -> bool:
    return one.future == other.future and one.frame == other.frame


@helper
def _prune(pool: Pool, count: int, arrays: Arrays, stream: Record, rules: Rules) -> None:
    """Keep the `width` candidates of the highest score, and any others among the `width` highest with their promise.

    So a promise can keep a hypothesis alive, but never at the cost of one that has earned its place.
    """
    earned = _rank(pool.candidates, count, pool.top, with_promise=False)
    for rank in range(earned):
        arrays.hypotheses[stream.first_slot + rank] = pool.candidates[pool.top[rank]]
    stream.size = earned

    if _keeps_promises(arrays, rules):
        for rank in range(_rank(pool.candidates, count, pool.top_with_promise, with_promise=True)):
            place = pool.top_with_promise[rank]
            if not _is_among(place, pool.top, earned):
                arrays.hypotheses[stream.first_slot + stream.size] = pool.candidates[place]
                stream.size += 1

    earliest = arrays.hypotheses[stream.first_slot].frame
    for slot in range(stream.first_slot, stream.first_slot + stream.size):
        earliest = min(earliest, arrays.hypotheses[slot].frame)
    stream.written = stream.written + 1 if earliest == stream.frame else 0
    stream.frame = earliest


@helper
def _keeps_promises(arrays: Arrays, rules: Rules) -> bool:
    """Whether the batch has scorers. `BeamSearch.new_batch` then gives each stream more slots than `width`."""
    return len(arrays.hypotheses) > rules.width * len(arrays.streams)


@helper
def _move(candidate: Record, frames: int, log_prob: float, bonus: float) -> None:
    candidate.frame += frames
    candidate.model_score += log_prob
    candidate.score += log_prob + bonus
    candidate.best_alignment += log_prob + bonus


@helper
def _merge(candidates: Array, table: Array, count: int) -> int:
    """Add ``candidates[count]`` to the one with the same labels and frame, or else keep it. Returns the new count."""
    new = candidates[count]
    entry = (new.key + 7919 * new.frame) & (len(table) - 1)
    while table[entry] != NONE:
        kept = candidates[table[entry]]  # a view, so it still names this entry after the entry is replaced
        if kept.key == new.key and kept.frame == new.frame:
            score = np.logaddexp(kept.score, new.score)
            is_unfused = kept.score == kept.model_score and new.score == new.model_score
            model_score = score if is_unfused else np.logaddexp(kept.model_score, new.model_score)
            if new.best_alignment + new.promise > kept.best_alignment + kept.promise:
                candidates[table[entry]] = new  # for its tokens' times and its scorers' states
            kept.score = score
            kept.model_score = model_score
            return count
        entry = (entry + 1) & (len(table) - 1)
    table[entry] = count
    return count + 1


@helper
def _rank(candidates: Array, count: int, order: Array, with_promise: bool) -> int:
    """Fill `order` with the places of the best candidates, best first, by insertion. Returns how many it then holds."""
    ranked = 0
    for index in range(count):
        score = _ranking_score(candidates[index], with_promise)
        if ranked < len(order):
            ranked += 1
        elif not score > _ranking_score(candidates[order[-1]], with_promise):
            continue
        place = ranked - 1
        while place and _ranking_score(candidates[order[place - 1]], with_promise) < score:
            order[place] = order[place - 1]
            place -= 1
        order[place] = index
    return ranked


@helper
def _ranking_score(candidate: Record, with_promise: bool) -> float:
    return candidate.score + candidate.promise if with_promise else candidate.score


@helper
def _last_place(candidates: Array, count: int, order: Array, with_promise: bool) -> float:
    """The score of the worst candidate that would survive now, or minus infinity while there is room."""
    if _rank(candidates, count, order, with_promise) < len(order):
        return -np.inf
    return _ranking_score(candidates[order[-1]], with_promise)


@helper
def _extended_key(key: int, label: int) -> int:
    """The hash of a sequence with one more label. It wraps around at 64 bits."""
    return (key ^ (key >> 29)) * 6364136223846793005 + label + 1


@helper
def _is_in_beam(key: int, hypotheses: Array, stream: Record) -> bool:
    found = False
    for slot in range(stream.first_slot, stream.first_slot + stream.size):
        found |= hypotheses[slot].key == key
    return found


@helper
def _is_among(value: int, values: Array, count: int) -> bool:
    """Whether it is one of the first `count`."""
    found = False
    for index in range(count):
        found |= values[index] == value
    return found
