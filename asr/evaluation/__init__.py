"""WER on prepared splits: decoding them, scoring, and saying which model gave the result."""
