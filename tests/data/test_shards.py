"""Audio is indexed inside the shards that other programs wrote, and damage costs only what it touches."""

import gzip
import io
import json
import shutil
import tarfile

import lhotse
import lhotse.shar
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from folders import TESTS, snapshot
from tones import speak

from asr import InputError
from asr.audio import shards
from asr.audio.plain import decode_plain
from asr.audio.reading import read_audio, read_utterance
from asr.core.records import ByteRange, ParquetCell
from asr.data.corpus import Corpus
from asr.data.shards import splits_of

WRITTEN = TESTS / "data/written_by"
TEXTS = ["DO", "RE MI", "FA", "MI DO"]
CLIPS = [speak(text, seed=seed) for seed, text in enumerate(TEXTS)]


@pytest.fixture
def prepare(tmp_path, monkeypatch, asr_command):
    """Prepares into data/, and returns the splits and what was said."""
    monkeypatch.chdir(tmp_path)
    for number, clip in enumerate(CLIPS):
        soundfile.write(f"clip{number}.flac", clip, 16_000)

    def call(kind, source, *options, status=0):
        printed = asr_command("prepare", kind, source, "data", *options, status=status).err
        corpus = Corpus(tmp_path / "data") if (tmp_path / "data/corpus.json").exists() else None
        return {split: corpus.read(split) for split in corpus.splits} if corpus else {}, printed

    return call


def assert_sounds(utterances, clips):
    for utterance, clip in zip(utterances, clips, strict=True):
        np.testing.assert_allclose(read_utterance(utterance), clip, atol=1e-4)


def lhotse_cuts():
    cuts = [lhotse.Recording.from_file(f"clip{number}.flac").to_cut() for number in range(len(TEXTS))]
    for cut, text in zip(cuts, TEXTS, strict=True):
        cut.supervisions = [lhotse.SupervisionSegment(cut.id, cut.id, 0, cut.duration, text=text, speaker="s")]
    return cuts


def write_shar(folder, cuts, codec="flac"):
    folder.mkdir()
    with lhotse.shar.SharWriter(folder, {"recording": codec}, shard_size=2, create_index=False) as writer:
        for cut in cuts:
            writer.write(cut)


@pytest.mark.parametrize(("codec", "tolerance"), [("flac", 0), ("wav", 0), ("opus", 0.03)])
def test_shar_gives_the_audio_that_lhotse_gives(tmp_path, prepare, codec, tolerance):
    cuts = lhotse_cuts()
    cuts[1] = cuts[1].truncate(offset=0.1, preserve_id=True, keep_excessive_supervisions=True)
    cuts[1].supervisions = [lhotse.SupervisionSegment("part", "clip1", 0.125, 0.25, text="MI")]
    write_shar(tmp_path / "dev", cuts, codec)
    before = snapshot(tmp_path / "dev")
    utterances = prepare("shar", "dev")[0]["dev"]
    expected = lhotse.CutSet.from_shar(in_dir=tmp_path / "dev").trim_to_supervisions()
    for utterance, cut in zip(utterances, expected, strict=True):
        assert utterance.text == cut.supervisions[0].text and utterance.audio.endswith(".tar")
        np.testing.assert_allclose(read_utterance(utterance), cut.resample(16_000).load_audio()[0], atol=tolerance)
    assert snapshot(tmp_path / "dev") == before
    assert sorted(path.name for path in (tmp_path / "data").glob("[!.]*")) == ["corpus.json", "dev.arrow"]


@pytest.mark.parametrize("source", ["", "tarred_audio_manifest.json"])
def test_a_tarred_set_that_nemo_wrote(prepare, source):
    utterances = prepare("nemo", WRITTEN / "nemo" / source)[0]["train"]
    assert [utterance.text for utterance in utterances] == ["DO", "RE", "MI", "FA", "MI DO", "MI"]
    assert_sounds(utterances, [CLIPS[0], CLIPS[1][:4800], CLIPS[1][4800:8800], CLIPS[2], CLIPS[3], CLIPS[3][:4800]])


def test_shards_that_webdataset_wrote(prepare):
    utterances = prepare("webdataset", WRITTEN / "webdataset")[0]["train"]
    assert [(u.id, u.text, u.speaker) for u in utterances[:2]] == [("clip0", "DO", "s"), ("clip1", "RE MI", None)]
    assert_sounds(utterances, CLIPS)


def test_parquet_that_datasets_wrote(prepare):
    splits, _ = prepare("parquet", WRITTEN / "datasets")
    assert [(u.id, u.text, u.speaker) for u in splits["train"]] == [
        ("0", "DO", "70"),
        ("0~1", "RE MI", "71"),
        ("1", "FA", "72"),
    ]
    assert_sounds(splits["train"] + splits["dev"], CLIPS)
    assert "takes no --split" in prepare("parquet", WRITTEN / "datasets", "--split", "train", status=1)[1]


@pytest.mark.parametrize(("compression", "kind"), [("none", ByteRange), ("snappy", ParquetCell), ("zstd", ParquetCell)])
def test_parquet_with_compression_repeats_and_bad_cells(tmp_path, prepare, compression, kind):
    cells = [{"bytes": (tmp_path / f"clip{number}.flac").read_bytes()} for number in (0, 1, 0, 2)]
    cells += [{"bytes": None, "path": "clip3.flac"}, None, {"bytes": b"not audio"}]
    table = pa.table({"speech": pa.array(cells, pa.struct({"bytes": pa.binary(), "path": pa.string()}))})
    pq.write_table(table.append_column("Sentence", [list("abcdefg")]), "a.parquet", 3, compression=compression)
    splits, printed = prepare("parquet", "a.parquet", status=1)
    assert_sounds(splits["train"], [CLIPS[number] for number in (0, 1, 0, 2, 3)])
    assert all(type(utterance.member) is kind for utterance in splits["train"][:4])
    assert "row 5: it names no audio" in printed and "a-6: cannot read its audio in" in printed
    assert ("--pack" in printed) == (kind is ParquetCell)
    pq.write_table(table, "a.parquet")
    assert "it needs a column such as text" in prepare("parquet", "a.parquet", status=1)[1]


@pytest.mark.parametrize(
    "splits",
    [
        {"data/test.clean-00000-of-00002.parquet": "test.clean", "data/other-00000-of-00001.parquet": "other"},
        {"clean/train.100/0.parquet": "train.100", "validation/0.parquet": "dev", "invalid/0.parquet": "invalid"},
        {"shard-000.tar": "train", "bucket2/shard-001.tar": "train"},
        {"en_dev_0.tar": "dev", "en_train_0.tar": "train", "test.shar/cuts.0.jsonl": "test"},
    ],
)
def test_a_shards_path_names_its_split(tmp_path, splits):
    source = tmp_path / "corpus/speech"
    assert list(splits_of(source, [source / name for name in splits], None).values()) == list(splits.values())


def test_mixed_padded_and_transformed_cuts_give_lhotses_audio_and_move(tmp_path, prepare):
    a, b, c, d = lhotse_cuts()
    cuts = [
        a.perturb_speed(1.1),
        b.perturb_volume(0.5).resample(8000).resample(16_000),
        b.mix(c.drop_supervisions(), offset_other_by=0.1, snr=10),
        c.append(d),
        d.pad(duration=1.0, direction="left"),
        a.reverb_rir(c.recording),
    ]
    lhotse.CutSet(cuts).to_file("cuts.jsonl")
    expected = [piece for cut in cuts for piece in cut.trim_to_supervisions(keep_overlapping=False)]
    clips = [cut.load_audio()[0] for cut in expected]
    utterances = prepare("lhotse", "cuts.jsonl")[0]["train"]
    assert [utterance.text for utterance in utterances] == [cut.supervisions[0].text for cut in expected]
    assert_sounds(utterances, clips)

    (tmp_path / "moved").mkdir()
    for path in [*tmp_path.glob("*.flac"), tmp_path / "data"]:
        path.rename(tmp_path / "moved" / path.name)
    assert_sounds(Corpus(tmp_path / "moved/data").read("train"), clips)


def test_a_command_in_a_cut_is_not_run(tmp_path, prepare):
    a, b, *_ = lhotse_cuts()
    b.recording.sources = [lhotse.AudioSource("command", [0], f"touch {tmp_path}/ran")]
    lhotse.CutSet([b, b.perturb_speed(0.9), a.mix(b), a.reverb_rir(b.recording), a]).to_file("cuts.jsonl")
    splits, printed = prepare("lhotse", "cuts.jsonl", status=1)
    assert len(splits["train"]) == 1 and printed.count("a command, which is not run") == 4
    assert not (tmp_path / "ran").exists()


def test_packed_shards_are_shar_and_need_no_other_file(tmp_path, prepare):
    call = np.random.default_rng(0).uniform(-0.5, 0.5, (16_000, 2))
    soundfile.write("call.wav", call, 8000)
    rows = ["a,clip0.flac,DO,,,,train", "b,call.wav,x,0.5,1.5,A,train", "c,call.wav,y,0.5,1.5,B,dev"]
    rows += ["d,call.wav,z,1.0,2.0,A,test", "e,call.wav,w,1.5,2.0,A,test"]
    (tmp_path / "t.csv").write_text("\n".join(["id,audio,text,start,end,channel,split", *rows]))
    _, printed = prepare("table", "t.csv", "--pack")
    assert "1 also in train (such as d = b)" in printed and "dev overlaps" not in printed
    (tmp_path / "call.wav").unlink()
    (tmp_path / "clip0.flac").unlink()
    moved = (tmp_path / "data").rename(tmp_path / "moved")

    cuts = {cut.id: cut for cut in lhotse.CutSet.from_shar(in_dir=moved / "train.shar")}
    np.testing.assert_allclose(cuts["b"].load_audio()[0], call[4000:12_000, 0], atol=1e-4)
    np.testing.assert_allclose(cuts["a"].load_audio()[0], CLIPS[0], atol=1e-4)
    for utterance in Corpus(moved).read("train"):
        cut = cuts[utterance.id]
        assert utterance.text == cut.supervisions[0].text
        np.testing.assert_array_equal(read_utterance(utterance, cut.sampling_rate), cut.load_audio()[0])


def test_only_new_shards_replace_packed_ones(tmp_path, prepare, monkeypatch):
    (tmp_path / "t.csv").write_text("audio,text\nclip0.flac,DO\nclip1.flac,RE MI\n")
    with monkeypatch.context() as patch:
        patch.setattr("asr.data.parts.PACKED_ROWS", 1)
        prepare("table", "t.csv", "--pack")
    prepare("table", "t.csv")
    assert len(list((tmp_path / "data/train.shar").glob("*.tar"))) == 2
    utterances = prepare("table", "t.csv", "--pack")[0]["train"]
    assert len(list((tmp_path / "data/train.shar").glob("*.tar"))) == 1
    assert_sounds(sorted(utterances), CLIPS[:2])


@pytest.mark.parametrize(
    ("damage", "kept"),
    [
        (lambda data: data[: len(data) // 2], ["clip0"]),
        (lambda data: bytes(2048) + data[2048:], ["clip1"]),
        (lambda data: b"not a shard", []),
        (lambda data: b"", []),
        (gzip.compress, []),
    ],
    ids=["truncated", "zeroed", "foreign", "empty", "compressed"],
)
def test_a_damaged_shard_is_named_and_costs_only_its_own(tmp_path, prepare, damage, kept):
    shard = shutil.copytree(WRITTEN / "webdataset", tmp_path / "shards") / "train-000.tar"
    shard.write_bytes(damage(shard.read_bytes()))
    splits, printed = prepare("webdataset", "shards", status=1)
    assert [utterance.id for utterance in splits["train"]] == [*kept, "clip2", "clip3"]
    assert f"{shard}: it is" in printed and Corpus(tmp_path / "data").splits["train"].partial


@pytest.mark.parametrize(
    ("kind", "folder", "name"),
    [("parquet", "datasets", "train-00000-of-00001.parquet"), ("nemo", "nemo", "audio_0.tar")],
)
def test_other_kinds_of_shard_are_named_too(tmp_path, prepare, kind, folder, name):
    shard = shutil.copytree(WRITTEN / folder, tmp_path / "shards") / name
    shard.write_bytes(shard.read_bytes()[:3000])
    splits, printed = prepare(kind, "shards", status=1)
    assert f"{shard}: it is damaged" in printed and "MI DO" in [each.text for rows in splits.values() for each in rows]


def test_a_shard_that_changes_later_gives_an_error_and_never_other_audio(tmp_path, prepare):
    def write(levels):
        with tarfile.open("0.tar", "w") as archive:
            for number, level in enumerate(levels):
                soundfile.write("a.wav", np.full(800, level), 16_000)
                (tmp_path / "a.json").write_text(json.dumps({"sentence": str(level)}))
                archive.add("a.wav", f"{number}.wav")
                archive.add("a.json", f"{number}.json")

    write([0.25, 0.5, 0.75])
    first, _, last = prepare("webdataset", "0.tar")[0]["train"]
    write([0.5, 0.25, 0.75])
    with pytest.raises(InputError, match=r"0\.tar: the shard is damaged, or has changed"):
        read_utterance(first)
    assert read_utterance(last).mean() == 0.75


def test_a_segment_of_a_long_recording_in_a_shard_is_read_alone(prepare, monkeypatch):
    segment = prepare("nemo", WRITTEN / "nemo")[0]["train"][2]
    monkeypatch.setattr(shards, "LARGE_MEMBER", 0)
    monkeypatch.setattr(shards, "read_member", None)
    assert_sounds([segment], [CLIPS[1][4800:8800]])


@pytest.mark.parametrize("form", ["FLAC", "WAV"])
def test_the_short_cut_gives_the_general_readers_samples_or_declines(tmp_path, form):
    def encoded(samples, rate=16_000, subtype="PCM_16"):
        file = io.BytesIO()
        soundfile.write(file, samples, rate, subtype, format=form)
        return file.getvalue()

    clip = np.random.default_rng(0).uniform(-1, 1, 20_001)
    (tmp_path / "a").write_bytes(encoded(clip))
    np.testing.assert_array_equal(decode_plain(encoded(clip)), read_audio(tmp_path / "a"))
    others = encoded(clip, 8000), encoded(clip, subtype="PCM_24"), encoded(np.stack([clip, clip], 1))
    assert all(decode_plain(data) is None for data in (*others, encoded(clip)[:20]))


def test_missing_shards_are_named(tmp_path, prepare):
    write_shar(tmp_path / "dev", lhotse_cuts())
    (tmp_path / "dev/cuts.000000.jsonl.gz").unlink()
    assert "recording.000000.tar: it has no cut manifest" in prepare("shar", "dev", status=1)[1]
    (tmp_path / "hub").mkdir()
    shutil.copy(WRITTEN / "datasets/train-00000-of-00001.parquet", "hub/train-00001-of-00003.parquet")
    assert "only 1 of the 3 files of hub/train" in prepare("parquet", "hub")[1]
