import inspect
import re
import shlex

import pytest
from folders import ROOT

import asr
from asr.cli.parser import parse
from asr.core import records
from asr.inference import recognizer, streams
from asr.models import encoder
from asr.settings.compose import compose
from asr.settings.sweep import expand_sweep

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), ROOT / "recipes/librispeech/README.md"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_loss_examples_run():
    scope = {}
    for block in blocks(ROOT / "docs/losses.md", "python"):
        exec(block, scope)
    assert scope["logits"].grad.any() and scope["encoder"].grad.any()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_and_commands_parse(page):
    for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        if line.startswith("asr "):
            arguments = parse(shlex.split(re.sub(r" \[.*| +[#>&].*| \.\.\.", "", line))[1:])
            if arguments.command in ("train", "plan") and ".yaml" not in line and "--config-dir" not in line:
                for overrides in expand_sweep(["data.dir=DATA", "run.dir=RUN", *arguments.overrides]):
                    compose("train", overrides)


def test_the_api_reference_gives_the_real_arguments_and_fields():
    names = {"asr": asr} | {name: getattr(asr.losses, name) for name in asr.losses.__all__}
    for module in (records, recognizer, streams, encoder):
        names |= vars(module)
    rows = re.findall(r"^\| `([\w.]+)(\(.*?\))?` \| (.*)", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert {name for name, *_ in rows} >= set(asr.losses.__all__)
    for name, arguments, text in rows:
        real = [parameter for parameter in inspect.signature(eval(name, names)).parameters if parameter != "self"]
        if arguments:
            assert re.findall(r"\w+", arguments) == real, name
        else:
            assert all(f"`{field}`" in text for field in real), name
