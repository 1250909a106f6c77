"""Transcribing: sound -> windows -> Whisper's words -> timed cues."""

DEFAULT_MODEL = "openai/whisper-small"
