"""Limits on timestamps, which pictures and sound share."""

MAX_FILE_HOURS = 100  # hours that a file lasts
MAX_GAP_HOURS = 1  # hours between two frames; a longer gap is a broken timestamp
CLOCK_RESET_SECONDS = 60  # in broadcast formats, a longer jump is a new clock and not a pause
LEAST_LEAD_SECONDS = 0.2  # encoders start sound a little early, and nobody sees that
