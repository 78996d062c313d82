"""A split knows its source, a text is paired with its own audio, and audio in two splits is found."""

import datetime
import gzip
import json
import shutil

import av
import lhotse
import numpy as np
import openpyxl
import pytest
import soundfile
from folders import snapshot
from tones import speak

from asr.audio.reading import read_audio, read_utterance
from asr.core.ownership import RECORD
from asr.data.corpus import Corpus
from asr.data.overlap import overlap_warning
from asr.data.sources import DEMO_CORPUS


@pytest.fixture
def prepare(tmp_path, monkeypatch, asr_command):
    """Prepares into data/, and returns the splits and what was said."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("abc"):
        soundfile.write(f"{name}.wav", speak("DO RE MI", seed=seed), 16_000)
    soundfile.write("long.wav", np.random.default_rng(0).uniform(-0.5, 0.5, (80_000, 2)), 16_000)

    def call(kind, name, content=None, *options, status=0):
        if content is not None:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(content, encoding="utf-8")
        printed = asr_command("prepare", kind, name, "data", *options, status=status).err
        corpus = Corpus(tmp_path / "data") if (tmp_path / "data/corpus.json").exists() else None
        return {split: corpus.read(split) for split in corpus.splits} if corpus else {}, printed

    return call


def nemo_row(audio, text="x", **fields):
    return json.dumps({"audio_filepath": audio, "text": text, **fields}) + "\n"


def as_the_last_release_wrote(folder):
    (folder / RECORD).unlink()
    index = json.loads((folder / "corpus.json").read_text())
    for split, info in index["splits"].items():
        index["splits"][split] = {key: info[key] for key in ("utterances", "seconds", "expected_utterances")}
        (folder / f"{split}.arrow").unlink()
        path = folder / f"{split}.cuts.jsonl.gz"
        cuts = [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]
        lines = [json.dumps({key: value for key, value in cut.items() if key != "custom"}) for cut in cuts]
        path.write_bytes(gzip.compress("\n".join(lines).encode()))
    (folder / "corpus.json").write_text(json.dumps(index | {"format_version": 1}))


def test_manifests_in_folders_named_train_and_test_are_two_splits(tmp_path, prepare):
    prepare("nemo", "train/manifest.json", nemo_row("a.wav"))
    prepare("nemo", "test_project/manifest.json", nemo_row("c.wav"), status=1)
    splits, _ = prepare("nemo", "test/manifest.json", nemo_row("b.wav"))
    assert {split: rows[0].id for split, rows in splits.items()} == {"train": "a", "test": "b"}
    assert Corpus(tmp_path / "data").splits["test"].source == str(tmp_path / "test/manifest.json")


@pytest.mark.parametrize("old", [False, True], ids=["recorded", "last release"])
def test_a_split_from_another_source_is_replaced_only_on_request(tmp_path, prepare, old):
    prepare("nemo", "one.json", nemo_row("a.wav"))
    if old:
        as_the_last_release_wrote(tmp_path / "data")
    before = snapshot(tmp_path / "data")
    assert "train.cuts.jsonl.gz comes from another" in prepare("nemo", "two.json", nemo_row("b.wav"), status=1)[1]
    assert snapshot(tmp_path / "data") == before
    assert prepare("nemo", "one.json", nemo_row("a.wav", "corrected"))[0]["train"][0].text == "corrected"
    assert prepare("nemo", "two.json", None, "--replace")[0]["train"][0].id == "b"


def test_a_corpus_that_moved_is_the_same_source_but_a_noisy_copy_is_not(tmp_path, prepare):
    for folder, audio in (("here", "a.wav"), ("there", "a.wav"), ("noisy", "b.wav")):
        (tmp_path / folder).mkdir()
        shutil.copy(audio, f"{folder}/x.wav")
        splits, _ = prepare("nemo", f"{folder}/m.json", nemo_row("x.wav"), status=int(folder == "noisy"))
    assert splits["train"][0].audio == str(tmp_path / "there/x.wav")


@pytest.mark.parametrize("name", ["corpus.json", "rejected.txt", "train.cuts.jsonl.gz", "train.arrow"])
def test_prepare_keeps_the_users_own_files(tmp_path, prepare, asr_command, name):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / name).write_text("{}")
    (tmp_path / "m.json").write_text(nemo_row("a.wav"))
    assert f"{name} was not written" in asr_command("prepare", "nemo", "m.json", "data", "--replace", status=1).err
    assert list(snapshot(tmp_path / "data").values()) == [b"{}"]


def test_a_bad_split_name_leaves_the_folder_as_it_was(tmp_path, prepare):
    rows = "audio,text,split\na.wav,{},train\nb.wav,x,{}\n"
    assert list(prepare("table", "t.csv", rows.format("old", "hold out"))[0]) == ["train", "hold_out"]
    before = snapshot(tmp_path / "data")
    assert "'../up' cannot name a split" in prepare("table", "t.csv", rows.format("new", "../up"), status=1)[1]
    assert snapshot(tmp_path / "data") == before


def test_a_split_goes_with_its_sources_rows_and_others_stay(tmp_path, prepare):
    prepare("table", "dev.csv", "audio,text\nc.wav,x\ngone.wav,x\n", "--skip-bad")
    prepare("table", "t.csv", "audio,text,split\na.wav,x,train\nb.wav,y,test\n")
    splits, printed = prepare("table", "t.csv", "audio,text,split\na.wav,x,train\nb.wav,y,train\n")
    assert list(splits) == ["dev", "train"] and "test is removed" in printed
    assert not (tmp_path / "data/test.cuts.jsonl.gz").exists()
    assert "gone.wav" in (tmp_path / "data/rejected.txt").read_text()
    assert "takes no --split" in prepare("table", "t.csv", None, "--split", "test", status=1)[1]


def test_one_scratch_table_can_fill_splits_that_the_user_names(prepare):
    prepare("table", "t.csv", "audio,text\na.wav,x\n", "--split", "train")
    assert list(prepare("table", "t.csv", "audio,text\nb.wav,x\n", "--split", "test")[0]) == ["train", "test"]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("begin_time,end_time", "1.5,2.25"),
        ("from,to", "0:01.5,0:02.25"),
        ("start,length", "1.5,0.75"),
        ("end,duration", "2.25,0.75"),
        ("Start (ms),End (ms)", "1500,2250"),
        ("onset,offset", "1.5,2.25"),
        ("segmentStartSec,dur_ms", "1.5,750"),
        ("start_sample,end_sample", "24000,36000"),
        ("start,end,duration", "1500 ms,2.25s,5"),
    ],
)
def test_times_are_read_in_the_unit_that_the_header_names(prepare, header, cells):
    (utterance,) = prepare("table", "t.csv", f"audio,text,{header}\nlong.wav,x,{cells}\n")[0]["train"]
    np.testing.assert_array_equal(read_utterance(utterance), read_audio("long.wav")[24_000:36_000])


@pytest.mark.parametrize("names", [("0", "1"), ("1", "2"), ("A", "B"), ("left", "Right")])
def test_a_channel_column_picks_the_channel(prepare, names):
    splits, _ = prepare("table", "t.csv", "audio,text,Channel\nlong.wav,x,{}\nlong.wav,y,{}\n".format(*names))
    found = np.stack([read_utterance(utterance) for utterance in splits["train"]], 1)
    np.testing.assert_array_equal(found, soundfile.read("long.wav", dtype="float32")[0])


@pytest.mark.parametrize(
    ("header", "rows", "named"),
    [
        ("start_frame,end_frame", ["1,2"], "'start_frame', 'end_frame'"),
        ("timestamp", ["0:01-0:02"], "'timestamp'"),
        ("start,turn_length", ["1,2"], "'turn_length'"),
        ("start_ms,end", ["1,2"], "'start_ms', 'end'"),
        ("start,begin,end", ["1,2,3"], "'start', 'begin'"),
        ("Anfang,Ende", ["0,1", "1,2"], "'Anfang', 'Ende'"),
        ("start", ["0", "1"], "'start'"),
        ("duration", ["2"], "its duration is 2 s of the 5 s"),
        ("start_ms,end_ms", ['0,"1,500"'], "thousands separator"),
        ("channel", ["1"], "'channel' counts from 0 or from 1"),
        ("channel", ["agent"], "its channel, 'agent'"),
        ("speaker_side", ["B"], "'speaker_side'"),
    ],
)
def test_a_column_that_may_be_a_time_or_a_channel_is_named(prepare, header, rows, named):
    lines = [f"id,audio,text,{header}", *(f"u{i},long.wav,text {i},{row}" for i, row in enumerate(rows))]
    splits, printed = prepare("table", "t.csv", "\n".join(lines), status=1)
    assert named in printed and not splits


def test_columns_that_are_no_times_leave_the_whole_file_and_are_listed(prepare):
    rows = "audio,text,from,to,length,recorded_time,duration\nlong.wav,x,Ann,Bob,1,2024-01-02 10:30,5\n"
    splits, printed = prepare("table", "t.csv", rows)
    assert splits["train"][0].duration == 5 and "not used: 'from', 'to', 'length', 'recorded_time'" in printed


def test_an_empty_time_does_not_stretch_a_row_over_other_speech(prepare):
    rows = {
        "long.wav,kept,2,3": "",
        "long.wav,x,,": "line 3: it has no times",
        "long.wav,x,,4": "line 4: its start is empty",
        "long.wav,x,1,": "line 5: it has no end",
        "long.wav,#N/A,0,1": "line 6: its transcript is a formula's error",
        "a.wav,whole,,": "",
    }
    splits, printed = prepare("table", "t.csv", "\n".join(["audio,text,start,end", *rows]), status=1)
    assert [utterance.text for utterance in splits["train"]] == ["kept", "whole"]
    assert all(cause in printed for cause in rows.values())


def test_a_missing_file_is_not_replaced_by_one_in_the_working_directory(tmp_path, prepare):
    (tmp_path / "own").mkdir()
    shutil.copy("c.wav", "own/b.wav")
    shutil.copy("c.wav", "own/d.wav")
    splits, printed = prepare("table", "own/t.csv", "audio,text\na.wav,x\nb.wav,y\nd.wav,z\n", status=1)
    assert [utterance.id for utterance in splits["train"]] == ["b", "d"] and "own/a.wav: No such file" in printed


def test_a_workbook_is_read_with_its_time_cells_and_its_sheets(prepare):
    book = openpyxl.Workbook()
    book.active.append(["Notes, with no table"])
    times = {"Train": [datetime.time(0, 0, 1, 500_000), datetime.timedelta(seconds=2)], "test": [3, 4.5]}
    for title, cells in times.items():
        sheet = book.create_sheet(title)
        for row in (["Calls, week 3"], [], ["Audio file", "Text", "Start", "End"], [], ["long.wav", 42, *cells]):
            sheet.append(row)
    book.save("calls.xlsx")
    splits, _ = prepare("table", "calls.xlsx")
    found = {split: (row.text, row.start, row.duration) for split, (row,) in splits.items()}
    assert found == {"train": ("42", 1.5, 0.5), "test": ("42", 3, 1.5)}

    sheet["D5"] = "=C5+1"
    book.save("calls.xlsx")
    assert "the formula in D5 has no stored result" in prepare("table", "calls.xlsx", status=1)[1]
    assert "no Excel workbook" in prepare("table", "calls.xlsx", "audio,text", status=1)[1]


def test_common_voice_is_read_as_it_comes(tmp_path, prepare):
    (tmp_path / "en/clips").mkdir(parents=True)
    header = "client_id\tpath\tsentence_id\tsentence\tup_votes\tdown_votes\tage\tlocale\tsegment\n"
    rows = {}
    for seed, split in enumerate(("train", "dev", "test")):
        soundfile.write(f"en/clips/cv_{seed}.mp3", speak("DO RE", 32_000, seed), 32_000)
        rows[split] = f'c{seed}\tcv_{seed}.mp3\t9f\t"So," said {seed}\t2\t0\t\ten\t\n'
        (tmp_path / f"en/{split}.tsv").write_text(header + rows[split])
    splits, _ = prepare("table", "en/validated.tsv", header + "".join(rows.values()))
    assert [(u.text, u.speaker) for u in splits["train"]] == [(f'"So," said {i}', f"c{i}") for i in range(3)]
    splits, printed = prepare("commonvoice", "en", None, "--replace")
    assert {split: row.id for split, (row,) in splits.items()} == {"train": "cv_0", "dev": "cv_1", "test": "cv_2"}
    assert "overlaps" not in printed


def test_a_cell_of_many_lines_is_one_cell_and_a_huge_one_names_the_limit(prepare):
    lines = "\n".join(f"line {i}, see a.wav" if i == 0 else f"line {i}" for i in range(60))
    splits, printed = prepare("table", "t.csv", f'audio,text\na.wav,"{lines}"\nb.wav,"{"a, " * 46_667}"\n', status=1)
    assert [utterance.text for utterance in splits["train"]] == [" ".join(lines.split())]
    assert "line 62: its transcript has 140,000 characters, and the limit is 100,000" in printed


def test_a_nemo_duration_without_an_offset_is_the_files_first_seconds(prepare):
    splits, printed = prepare("nemo", "m.json", nemo_row("long.wav", duration=2.0, channel=1))
    np.testing.assert_array_equal(read_utterance(splits["train"][0]), read_audio("long.wav")[:32_000])
    assert "not used: channel" in printed


def test_lhotse_json_with_resampling_and_some_channels_gives_lhotses_audio(tmp_path, prepare):
    soundfile.write("array.wav", np.random.default_rng(0).uniform(-0.5, 0.5, (32_000, 4)), 16_000)
    cut = lhotse.Recording.from_file("array.wav").to_cut()
    cut.supervisions = [lhotse.SupervisionSegment("s", "array", 0.5, 1.0, [1, 3], "x")]
    expected = cut.trim_to_supervisions()[0].load_audio().mean(0)
    lhotse.CutSet([cut.resample(8000)]).to_file("cuts.json")
    (utterance,) = prepare("lhotse", "cuts.json")[0]["train"]
    np.testing.assert_allclose(read_utterance(utterance), expected, atol=1e-6)
    (stored,) = lhotse.CutSet.from_file(tmp_path / "data/train.cuts.jsonl.gz")
    np.testing.assert_allclose(stored.load_audio().mean(0), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("nemo", "[" * 100_000),
        ("nemo", '[1, null, {"audio_filepath": ["a.wav"], "text": "x"}]'),
        (
            "nemo",
            nemo_row("a.wav", "\ud800") + nemo_row("a\0.wav") + nemo_row("~nobody-here/a.wav") + nemo_row("n" * 999),
        ),
        ("nemo", nemo_row("a.wav", offset=1e308, duration=[]) + nemo_row("a.wav", offset=1e308) + nemo_row(".")),
        ("lhotse", '{"supervisions": [1]}\n{"supervisions": [{"id": 1}], "recording": []}\n'),
    ],
    ids=range(5),
)
def test_a_manifest_of_nonsense_gives_a_message(prepare, kind, content):
    assert "asr prepare: error" in prepare(kind, "m.json", content, status=1)[1]


def test_the_same_clip_or_stretch_in_training_data_is_named_whatever_it_is_called(tmp_path, prepare):
    soundfile.write("renamed.flac", soundfile.read("a.wav", dtype="int16")[0], 16_000)
    rows = [
        "t1,a.wav,one,,,,train",
        "t2,long.wav,two,0,2,A,train",
        "copy,renamed.flac,other words,,,,test",
        "stretch,long.wav,three,1,3,A,test",
        "neighbour,long.wav,four,1.9,4,A,test",
        "other-side,long.wav,five,0,2,B,test",
        "other-take,b.wav,one,,,,dev",
    ]
    _, printed = prepare("table", "t.csv", "\n".join(["id,audio,text,start,end,channel,split", *rows]))
    corpus = Corpus(tmp_path / "data")
    warning = overlap_warning(corpus, ["train"], "test")
    assert warning in printed and "of its 4 utterances, 2 also in train (such as copy = t1, stretch = t2)" in warning
    assert len((tmp_path / "data/overlap.txt").read_text().splitlines()) == 2
    assert overlap_warning(corpus, ["train"], "dev") is overlap_warning(corpus, ["dev"], "test") is None
    assert "itself training data" in overlap_warning(corpus, ["train", "dev"], "dev")

    as_the_last_release_wrote(tmp_path / "data")
    assert "stretch = t2" in overlap_warning(Corpus(tmp_path / "data"), ["train"], "test")


def test_speech_that_was_cut_out_and_encoded_again_is_found(tmp_path, prepare):
    speech = DEMO_CORPUS / "john.opus"
    soundfile.write("whole.wav", read_audio(speech, duration=8), 16_000)
    with av.open("cut.mp3", "w") as container:
        stream = container.add_stream("libmp3lame", 44_100, layout="mono")
        frame = av.AudioFrame.from_ndarray(read_audio(speech, 44_100, 1.0, 2.0)[None] / 2, "fltp", "mono")
        frame.sample_rate = 44_100
        container.mux([*stream.encode(frame), *stream.encode(None)])
    prepare("table", "train.csv", "audio,text,start,end\nwhole.wav,The same words.,1,3\n")
    rows = "audio,text,start,end\ncut.mp3,the same words,,\nwhole.wav,the same words,5,7\n"
    assert "1 also in train (such as cut = whole-00001000)" in prepare("table", "test.csv", rows)[1]
