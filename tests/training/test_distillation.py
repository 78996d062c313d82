"""`distill.from`: a student's encoder learns to predict a teacher's frames."""

import shutil
from unittest.mock import patch

import pytest
import torch
from folders import TESTS
from jobs import EVERY_STEP, final_weights, metrics, rewind
from tones import STREAMS, train_arguments
from torch import nn

import asr
from asr.data.loading import Original
from asr.data.splicing import Stretch
from asr.inference.encoding import ClipEncoder
from asr.models import Encoded
from asr.store.checkpoint import load_checkpoint
from asr.training.distillation import TeacherHead, places_in_the_batch
from asr.training.heads import Transcripts

TOYS = TESTS / "toys"
TEACHER = f"distill.from={TOYS / 'tdt'}"


@pytest.mark.parametrize("speed", [1.0, 0.9, 1.1])
@pytest.mark.parametrize("student_hop", [640, 1280])
def test_each_teacher_frame_meets_the_student_at_the_same_moment_of_the_recording(speed, student_hop):
    """Every frame holds the time at which its centre was recorded, so only frames that meet have no error."""
    hop, frames = 2560, 60
    spliced = [Stretch(3 * hop, 5 * hop, []), Stretch(0, 2 * hop, [])]  # the teacher's frame 2 is left out
    played = (torch.arange(frames) + 0.5) * student_hop * speed / hop
    student = torch.stack([played, torch.where(played < 2, played + 3, played - 2)]).repeat(2, 1)[..., None]
    targets = (torch.arange(8) + 0.5).repeat(2, 1)[..., None]
    targets[1, 1] += 3  # the one planted error
    targets[1, [2, 5, 6, 7]] = 100  # left out, or padding
    places = torch.full((2, 8), torch.nan)
    places[0] = places_in_the_batch(Original(speed, None, None), 8, hop)
    places[1, :5] = places_in_the_batch(Original(speed, None, None, spliced), 5, hop)
    head = TeacherHead(nn.Identity(), targets, places / student_hop - 0.5, weight=1.0)
    encoded = Encoded.from_padded(student, torch.full((4,), frames))
    term = head.terms(encoded, Transcripts(None, None, views=2), done=0.0)["distillation"]
    assert term.loss.tolist() == pytest.approx([0, 9, 0, 9], abs=1e-4)


def test_a_student_with_longer_frames_than_its_teacher_is_read_between_them():
    hop, student_hop = 640, 1280
    student = torch.tensor([1.0, 3, 5, 7]).reshape(1, 4, 1)  # the time of each centre, in the teacher's frames
    targets = torch.tensor([1, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 7]).reshape(1, 8, 1)  # the ends lie outside its centres
    places = places_in_the_batch(Original(1.0, None, None), 8, hop)[None]
    head = TeacherHead(nn.Identity(), targets + 1, places / student_hop - 0.5, weight=1.0)
    term = head.terms(Encoded.from_padded(student, torch.tensor([4])), Transcripts(None, None, views=1), done=0.0)
    assert term["distillation"].loss.tolist() == pytest.approx([8])


def test_a_streaming_student_with_other_units_learns_and_the_teacher_hears_each_clip_once(tmp_path, data, asr_command):
    settings = *STREAMS, "tokenizer.kind=char", "trainer.max_epochs=3", "trainer.log_every_n_steps=5", "data.dev=[]"
    with patch.object(ClipEncoder, "_encode", autospec=True, side_effect=ClipEncoder._encode) as encode:
        asr_command(*train_arguments(data, tmp_path, TEACHER, "distill.weight=4", "optim.lr=1e-2", *settings))
    heard = [clip.tobytes() for call in encode.call_args_list for clip in call.args[1]]
    assert len(heard) == len(set(heard)) == 96
    first, *_, last = metrics(tmp_path, "loss_distillation").values()
    assert last < 0.8 * first
    assert not (tmp_path / ".frames").exists()
    assert asr.load(tmp_path).stream()


def test_a_teacher_does_not_hear_the_spliced_clips(tmp_path, data, asr_command):
    settings = (
        "data.word_shuffle=1",
        "data.word_runs=0.5",
        "trainer.max_epochs=2",
        "data.batch_seconds=40",
        "data.dev=[]",
    )
    with patch.object(ClipEncoder, "_encode", autospec=True, side_effect=ClipEncoder._encode) as encode:
        assert "finding the words" in asr_command(*train_arguments(data, tmp_path, TEACHER, *settings)).err
    assert sum(len(call.args[1]) for call in encode.call_args_list) == 96
    assert not (tmp_path / "bad_batches").exists()


def test_a_run_resumes_exactly_with_a_teacher_that_has_moved_and_refuses_another(tmp_path, data, asr_command):
    run, moved = tmp_path / "run", shutil.copytree(TOYS / "tdt", tmp_path / "moved")
    arguments = train_arguments(data, run, *EVERY_STEP, "trainer.max_steps=4", "data.dev=[]")
    asr_command(*arguments, TEACHER)
    expected = final_weights(run)
    rewind(run, 2)
    for other in ([], [f"distill.from={TOYS / 'rnnt'}"]):
        assert "began with the teacher" in asr_command(*arguments, *other, status=1).err
    asr_command(*arguments, f"distill.from={moved}", f"distill.cache={tmp_path / 'frames'}", "data.num_workers=1")
    torch.testing.assert_close(final_weights(run), expected, rtol=0, atol=0)
    assert any(tmp_path.glob("frames/*/*.safetensors"))


def test_a_stored_checkpoint_of_a_student_still_opens():
    checkpoint = load_checkpoint(TESTS / "formats/4/step.ckpt")
    student = checkpoint.model().build()
    assert checkpoint.distillation["projection"]["weight"].shape == (32, student.encoder.dim)


def test_a_cache_that_the_user_named_is_kept_wherever_it_lies(tmp_path, data, asr_command):
    cache = f"distill.cache={tmp_path / '.frames'}"
    asr_command(*train_arguments(data, tmp_path, TEACHER, cache, "trainer.max_steps=1", "data.dev=[]"))
    assert any(tmp_path.glob(".frames/*/*.safetensors"))


def test_a_frozen_encoder_is_refused(tmp_path, data, asr_command):
    frozen = f"finetune.from={TOYS / 'rnnt'}", "finetune.freeze=[encoder]"
    assert "leaves none of it" in asr_command(*train_arguments(data, tmp_path, TEACHER, *frozen), status=1).err
