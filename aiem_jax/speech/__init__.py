"""Speech: sound -> Whisper's timed cues -> single words -> a row for each of a model's frames."""
