"""Whatever is written, however a spreadsheet saves it, is what our readers give back."""

import csv
import io
import json
import random

import numpy as np
import openpyxl
import pytest
import soundfile
from containers import encode
from tones import speak

from asr.audio.reading import measure_audio
from asr.data import manifests
from asr.data.table import table
from asr.lm.hotwords import read_hotwords
from asr.scoring.delay import read_ctm
from asr.scoring.transcripts import read_transcripts, write_transcripts

SEEDS = range(150)
PLAIN_WORDS = ["one", "Zoë", "naïve", "it's", "東京", "R2"]
WORDS = [*PLAIN_WORDS, "a,b", "c;", '"so"', '5"', "x|y", "=1+1", "-2", "3.5", "text", "<b>"]


def phrase(rng, words=WORDS):
    return " ".join(rng.choices(words, k=rng.randint(1, 4)))


def save(path, rng, header, rows, delimiters=",;\t"):
    """With a random separator, quoting, line ending, mark, title, letter case of the header, and empty rows."""
    text = io.StringIO()
    ending, quoting = rng.choice(["\n", "\r\n", "\r"]), rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(text, delimiter=rng.choice(delimiters), lineterminator=ending, quoting=quoting)
    writer.writerows([["Calls of week 3"], []] * rng.randrange(2))
    writer.writerow(map(rng.choice([str.lower, str.upper, str.title]), header))
    for row in rows:
        writer.writerows([row] + [rng.choice([[], [""] * len(row)])] * (rng.random() < 0.2))
    path.write_bytes(text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig"])))
    return path


def test_tables(tmp_path):
    for rng in map(random.Random, SEEDS):
        rows = [(f"{phrase(rng, PLAIN_WORDS)} {index}.wav", phrase(rng), phrase(rng)) for index in range(6)]
        header = rng.choice(["audio", "file name", "wav_path"]), rng.choice(["text", "transcript"]), "notes"
        order = rng.sample(range(3), 3)
        path = save(tmp_path / "t.csv", rng, [header[i] for i in order], [[r[i] for i in order] for r in rows], ",;\t|")
        found = [(u.audio, u.text) for u in table(path, "train").splits["train"]]
        assert found == [(str(tmp_path / audio), text) for audio, text, _ in rows], path.read_bytes()


def test_transcripts(tmp_path):
    for rng in map(random.Random, SEEDS):
        texts = {f"{phrase(rng, PLAIN_WORDS)}-{i}": phrase(rng) * (rng.random() < 0.9) for i in range(6)}
        path = save(tmp_path / "t.csv", rng, [rng.choice(["id", "utt_id"]), "text"], texts.items())
        assert read_transcripts(path) == texts, path.read_bytes()
        texts[phrase(rng)] = phrase(rng) * rng.randrange(2)
        write_transcripts(path, texts)
        assert read_transcripts(path) == texts, path.read_bytes()


def test_hotwords(tmp_path):
    for rng in map(random.Random, SEEDS):
        phrases = [phrase(rng, PLAIN_WORDS) for _ in range(6)]
        path = save(tmp_path / "h.csv", rng, [rng.choice(["hotwords", "phrase"])], [[text] for text in phrases])
        assert read_hotwords(path) == phrases, path.read_bytes()


def test_transcripts_and_hotwords_in_a_workbook(tmp_path):
    def saved(*rows):
        book = openpyxl.Workbook()
        for row in (["Week 3"], [], *rows):
            book.active.append(row)
        book.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    assert read_transcripts(saved(["Text", "ID"], ["one, two", 7], [None, "u8"])) == {"7": "one, two", "u8": ""}
    assert read_hotwords(saved(["Hotwords"], ["San Andreas"], [], ["Zoë"])) == ["San Andreas", "Zoë"]


def test_manifests_and_word_times(tmp_path):
    def write(name, lines):
        text = "".join(line + "\n" * rng.randint(1, 2) for line in lines)
        (tmp_path / name).write_text(text, rng.choice(["utf-8", "utf-8-sig"]), newline=rng.choice(["\n", "\r\n"]))
        return tmp_path / name

    for rng in map(random.Random, SEEDS):
        rows = {f"u{i}": (str(tmp_path / f"{phrase(rng, PLAIN_WORDS)} {i}.wav"), phrase(rng)) for i in range(4)}
        objects = ({"audio_filepath": audio, "text": text} for audio, text in rows.values())
        nemo = write("m.json", [json.dumps(row, ensure_ascii=rng.random() < 0.5) for row in objects])
        gap = rng.choice([" ", "\t", "  "])
        for column, name in enumerate(("wav.scp", "text")):
            write(name, [f"{key}{gap}{row[column]}" for key, row in rows.items()])
        for source in (manifests.nemo(nemo, "dev"), manifests.kaldi(tmp_path, "dev")):
            assert [(u.audio, u.text) for u in source.splits["dev"]] == list(rows.values())
        ends = {key: [(word, at + 0.5) for at, word in enumerate(text.split())] for key, (_, text) in rows.items()}
        lines = [gap.join([key, "1", str(end - 0.5), "0.5", word]) for key in ends for word, end in ends[key]]
        assert read_ctm(write("t.ctm", rng.sample(lines, len(lines))), ends) == ends


@pytest.mark.parametrize(("suffix", "codec"), [("wav", "pcm_s16le"), ("mp3", "libmp3lame"), ("flac", "flac")])
def test_a_truncated_file_is_named(tmp_path, run, asr_command, suffix, codec):
    whole, cut = encode(tmp_path / f"whole.{suffix}", codec, 44_100, "stereo"), tmp_path / f"cut.{suffix}"
    cut.write_bytes(whole.read_bytes()[: whole.stat().st_size * 2 // 5])
    printed = asr_command("transcribe", run, whole, cut).err
    assert str(cut) in printed and "truncated" in printed and str(whole) not in printed
    (tmp_path / "t.csv").write_text(f"audio,text\n{whole},DO\n{cut},DO\n")
    printed = asr_command("prepare", "table", tmp_path / "t.csv", tmp_path / "data", status=1)
    assert str(cut) in printed.err and "truncated" in printed.err and "1 utterances of 2" in printed.out


@pytest.mark.parametrize("size", [0, 0x7FFFF024, 0xFFFFFFFF])
def test_a_wav_file_from_a_pipe_is_not_taken_for_a_truncated_one(tmp_path, size):
    soundfile.write(path := tmp_path / "a.wav", clip := speak("DO RE"), 16_000)
    data, stated = path.read_bytes(), np.uint32(size).tobytes()
    path.write_bytes(data[:4] + stated + data[8:40] + stated + data[44:])
    assert measure_audio(path)[:4] == (16_000, 1, len(clip), False)
