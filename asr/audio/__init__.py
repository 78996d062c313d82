"""From audio files to samples: containers, folders, channels, and where the pauses are."""
