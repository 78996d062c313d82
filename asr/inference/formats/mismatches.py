"""An alignment as text, with the places where the transcript and the speech differ."""

import json

from asr.inference.alignment import Alignment, Passage
from asr.inference.formats import FORMATS, as_record


def format_alignment(output_format: str, audio: str, alignment: Alignment) -> str:
    """JSON lists the mismatches, and CTM has a comment for each. Subtitles only lack the words that have no times."""
    if output_format == "json":
        mismatches = [
            {"kind": own.kind, "start": own.start, "end": own.end, "text": own.text, "heard": own.heard_text}
            for own in alignment.mismatches
        ]
        record = {"audio": audio} | as_record(alignment.transcript) | {"mismatches": mismatches}
        return json.dumps(record, ensure_ascii=False) + "\n"
    comments = [f";; {describe(own)}\n" for own in alignment.mismatches if output_format == "ctm"]
    return "".join(comments) + FORMATS[output_format](audio, alignment.transcript)


def describe(passage: Passage) -> str:
    sides = [f'{name} "{text}"' for name, text in (("text", passage.text), ("heard", passage.heard_text)) if text]
    return f"{passage.start:.2f} to {passage.end:.2f} s, {passage.kind}: {', '.join(sides)}"
