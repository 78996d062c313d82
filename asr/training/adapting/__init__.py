"""The default way to fine-tune: adapt a model to new speech and hold it to what it knew. See docs/adapting.md."""
