"""Which of a vocabulary's pieces belong to the script of a language."""

import regex

from asr.core.errors import InputError
from asr.text.tokenizer import Tokenizer

# ISO 15924 has codes for ways of writing that Unicode counts as several scripts, or as one and the same.
UNICODE_SCRIPTS = {"Jpan": ["Hani", "Hira", "Kana"], "Kore": ["Hang", "Hani"], "Hans": ["Hani"], "Hant": ["Hani"]}
FIRST_LEAD_BYTE = 0xC0  # in UTF-8, only a byte from here up can begin a character outside ASCII


def labels_outside(tokenizer: Tokenizer, language: str) -> list[int]:
    """The labels that a transcript in `language` never holds: those with letters of other scripts, and special ones.

    `language` is a tag such as en, pt-BR or sr-Latn, or a script such as latin or Cyrl. Digits and punctuation belong
    to every script. So does <unk>, which stands for a letter that the vocabulary lacks: barring it garbles the word.
    """
    own = "".join(rf"\p{{Script={script}}}" for script in _scripts(language))
    own_letter = regex.compile(f"[{own}]")
    foreign_letter = regex.compile(rf"[^{own}\p{{Script=Common}}\p{{Script=Inherited}}]")
    first_bytes = set()
    if tokenizer.byte_labels:
        first_bytes = {letter.encode()[0] for letter in own_letter.findall("".join(map(chr, range(0x20000))))}

    outside = []
    writes_the_script = bool(first_bytes)
    for label, utf8 in enumerate(tokenizer.utf8):
        text = utf8.decode(errors="ignore")
        begins_foreign = label in tokenizer.byte_labels and utf8[0] >= FIRST_LEAD_BYTE and utf8[0] not in first_bytes
        is_special = not utf8 and label != tokenizer.unknown
        if is_special or begins_foreign or foreign_letter.search(text):
            outside.append(label)
        elif own_letter.search(text):
            writes_the_script = True
    if not writes_the_script:
        raise InputError(f"language={language}: this model's vocabulary has no letter of that script")
    return outside


def _scripts(language: str) -> list[str]:
    """Unicode's names or codes for them. A name of two letters is always a language's."""
    import langcodes  # few calls need its tables

    if language.title() in UNICODE_SCRIPTS:
        return UNICODE_SCRIPTS[language.title()]
    if len(language) > 2 and _is_script(language):
        return [language]
    if langcodes.tag_is_valid(language):
        script = langcodes.Language.get(language).maximize().script or ""
        if script in UNICODE_SCRIPTS or _is_script(script):
            return UNICODE_SCRIPTS.get(script, [script])
    raise InputError(f"unknown language '{language}'; give a code such as en or uk, or a script such as latin")


def _is_script(name: str) -> bool:
    try:
        return name.replace("_", "").isalpha() and bool(regex.compile(rf"\p{{Script={name}}}"))
    except regex.error:
        return False
