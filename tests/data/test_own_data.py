import json

import lhotse
import numpy as np
import pytest
import soundfile
from tones import speak

from asr.audio.reading import read_audio, read_utterance
from asr.core.records import Utterance
from asr.data.augment import WaveformAugment
from asr.data.corpus import Corpus

CLEAN = [("a", "one, two"), ("é b", 'say "hi"')]


@pytest.fixture
def prepare(tmp_path, asr_command):
    (tmp_path / "clips").mkdir()
    for name in ("a", "é b"):
        soundfile.write(tmp_path / f"clips/{name}.wav", speak("DO RE"), 16_000)
    soundfile.write(tmp_path / "long.flac", np.stack([speak("DO RE MI FA " * 4), speak("FA MI RE DO " * 4)], 1), 16_000)

    def call(kind, name, content=None, *options, status=0):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode())
        printed = asr_command("prepare", kind, tmp_path / name, tmp_path / "data", *options, status=status)
        corpus = Corpus(tmp_path / "data") if (tmp_path / "data").exists() else None
        return {split: corpus.read(split) for split in corpus.splits} if corpus else {}, printed.err

    return call


@pytest.mark.parametrize(
    "saved",
    [
        'audio,text\nclips/a.wav,"one, two"\nclips/é b.wav,"say ""hi"""\n',
        '\ufeffAudio File;Transcript;\r\nclips\\a.wav;one, two;\r\n;;\r\nclips\\é b.wav;"say ""hi""";\r\n',
        'Calls, week 3\n\nnotes\tTEXT \t path\nx\tone, two\tclips/a.wav\n\n\tsay "hi"\tclips/é b.wav',
        'sep=|\nwav_filename|sentence\nclips/a.wav|"one,\ntwo"\nwav_filename|sentence\nclips/é b.wav| say "hi" \n',
    ],
)
def test_tables_as_people_save_them(prepare, saved):
    assert [(u.id.replace("_", " "), u.text) for u in prepare("table", "t.csv", saved)[0]["train"]] == CLEAN


@pytest.mark.parametrize(("word", "split"), [("Training", "train"), ("validation", "dev"), ("testing", "test")])
def test_a_file_name_and_a_cell_name_a_split_alike(prepare, word, split):
    assert list(prepare("table", f"{word}.csv", "audio,text\nclips/a.wav,x\n")[0]) == [split]
    assert list(prepare("table", "t.csv", f"audio,text,split\nclips/a.wav,x,{word}\n", "--replace")[0]) == [split]


def test_a_stray_quote_swallows_no_row(prepare):
    splits, _ = prepare("table", "t.tsv", 'audio\ttext\nclips/a.wav\t"Well, he said\nclips/é b.wav\tand left"\n')
    assert [utterance.text for utterance in splits["train"]] == ['"Well, he said', 'and left"']


def test_a_table_of_segments_and_splits(tmp_path, prepare):
    rows = [
        "audio;start;end;text;split",
        "long.flac;0,5;1,25;x;Train",
        "long.flac;0:02;0:03.5;y;validation",
        "long.flac;3;;z;test",
    ]
    splits, _ = prepare("table", "t.csv", "\n".join(rows))
    whole = read_audio(tmp_path / "long.flac")
    for split, piece in {"train": whole[8_000:20_000], "dev": whole[32_000:56_000], "test": whole[48_000:]}.items():
        np.testing.assert_array_equal(read_utterance(splits[split][0]), piece)


def test_one_pass_lists_every_bad_row(tmp_path, prepare):
    rows = {
        "ok,clips/a.wav,,,fine": None,
        "ok,clips/a.wav,,,again": "same id",
        "b,absent.wav,,,x": "absent.wav: No such file",
        "c,clips/a.wav,,,": "line 5: its transcript is empty",
        "d,,,,x": "line 6: it names no audio",
        "e,long.flac,soon,2,x": "line 7: its start, 'soon', is not a time",
        "f,long.flac,2,1,x": "line 8: its segment ends at or before",
        "g,long.flac,2,99,x": "lie outside",
        "h,clips/a.wav,,,one, two": "line 10: it has 6 cells under 5 headers",
    }
    splits, printed = prepare("table", "t.csv", "\n".join(["id,audio,start,end,text", *rows]), status=1)
    assert [utterance.text for utterance in splits["train"]] == ["fine"]
    assert all(cause in printed for cause in rows.values() if cause)
    assert Corpus(tmp_path / "data").splits["train"].expected_utterances == len(rows)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("clips/a.wav,hello\n", "needs a header row"),
        ("audio,text,Text\n", "two columns"),
        ("audio,text\n", "no usable"),
    ],
)
def test_an_ambiguous_table_is_refused(prepare, saved, message):
    assert message in prepare("table", "t.csv", saved, status=1)[1]


def test_nemo_manifests(prepare):
    rows = [
        {"audio_filepath": "clips/a.wav", "duration": 99.0, "text": "whole"},
        {"audio_filepath": "long.flac", "offset": 1.0, "duration": 0.5, "text": "part"},
        {"audio_filepath": "clips/é b.wav"},
    ]
    splits, printed = prepare("nemo", "val_manifest.json", "\n".join([*map(json.dumps, rows), "", "{oops"]), status=1)
    assert [(u.id, u.text, u.start) for u in splits["dev"]] == [("a", "whole", None), ("long-00001000", "part", 1.0)]
    assert (
        splits["dev"][0].duration < 1
        and "line 3: it has no 'text'" in printed
        and "line 5: it is not one JSON" in printed
    )


@pytest.mark.parametrize("name", ["x_cuts_test.jsonl.gz", "x_supervisions_test.jsonl.gz"])
def test_lhotse_manifests_give_the_audio_that_lhotse_gives(tmp_path, prepare, name):
    recordings = lhotse.RecordingSet.from_recordings([lhotse.Recording.from_file(tmp_path / "long.flac")])
    segments = [lhotse.SupervisionSegment(f"s{side}", "long", 1 + side, 0.75, side, f"side {side}") for side in (0, 1)]
    supervisions = lhotse.SupervisionSet.from_segments(segments)
    cuts = (
        lhotse.CutSet.from_manifests(recordings, supervisions).trim_to_supervisions(keep_overlapping=False).to_eager()
    )
    for kind, manifest in {"recordings": recordings, "supervisions": supervisions, "cuts": cuts}.items():
        manifest.to_file(tmp_path / f"x_{kind}_test.jsonl.gz")
    for utterance, cut in zip(prepare("lhotse", name)[0]["test"], cuts, strict=True):
        assert utterance.text == cut.supervisions[0].text
        np.testing.assert_array_equal(read_utterance(utterance), cut.load_audio()[0])


def test_kaldi_directories_and_their_commands(tmp_path, prepare):
    files = {
        "wav.scp": f"r1 flac -c -d -s {tmp_path}/long.flac |\nr2 touch {tmp_path}/ran |\n",
        "segments": "u1 r1 0.5 1.5\nu2 r1 3 -1\nu3 r2 0 1\nu4 r9 0 1\nu5 r1 0 1\n",
        "text": "u1 one\r\nu2 two words\r\nu3 x\r\nu4 x\r\nu6 x\r\n",
        "utt2spk": "u1 anna\n",
    }
    (tmp_path / "kaldi").mkdir()
    for name, content in files.items():
        (tmp_path / "kaldi" / name).write_bytes(content.encode())
    splits, printed = prepare("kaldi", "kaldi", None, "--split", "calls", "--skip-bad")
    assert [(u.id, u.text, u.start, u.speaker) for u in splits["calls"]] == [
        ("u1", "one", 0.5, "anna"),
        ("u2", "two words", 3, None),
    ]
    for cause in (
        "u3: wav.scp gives a command",
        "u4: its recording 'r9'",
        "u5: it is missing from text",
        "u6: it is missing",
    ):
        assert cause in printed
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("noise_seconds", [0.2, 9.0])
def test_noise_is_mixed_at_the_stated_ratio(tmp_path, noise_seconds):
    rng, clip = np.random.default_rng(0), speak("DO RE MI")
    soundfile.write(tmp_path / "noise.wav", rng.normal(0, 0.2, int(16_000 * noise_seconds)), 16_000)
    augment = WaveformAugment(0, [Utterance("n", str(tmp_path / "noise.wav"), "", noise_seconds)], 0.5, [10, 20])
    added = [np.square(augment(clip, rng) - clip).mean() for _ in range(80)]
    ratios = [10 * np.log10(np.square(clip).mean() / power) for power in added if power]
    assert 25 < len(ratios) < 55 and 10 <= min(ratios) < 12 and 18 < max(ratios) <= 20
