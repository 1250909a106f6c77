"""The markup, style and scripts of the page, which `render/page.py` joins into one file."""
