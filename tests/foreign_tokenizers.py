"""Tokenizers as other toolkits train them."""

import io

import sentencepiece

from asr.text.tokenizer import Tokenizer


def foreign(texts, **options):
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_writer=proto, hard_vocab_limit=False, minloglevel=2, **options
    )
    return Tokenizer(proto.getvalue())
