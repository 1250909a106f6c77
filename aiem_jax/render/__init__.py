"""Subtitles, chapters and the page."""
