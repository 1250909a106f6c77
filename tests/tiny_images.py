"""Tiny captioned images, each of one colour, as a folder or as WebDataset shards."""

import io
import json
import tarfile

from PIL import Image

from tests.tiny_data import COLOURS


def encoded(colour, format="PNG", size=(24, 20)):
    data = io.BytesIO()
    Image.new("RGB", size, COLOURS[colour]).save(data, format)
    return data.getvalue()


def colour_of(number):
    return list(COLOURS)[number % len(COLOURS)]


def caption_of(number):
    return f"a {colour_of(number)} light is shining"


def write_folder(folder, count=12, broken=()):
    folder.mkdir(parents=True)
    rows = ["image,caption"]
    for number in range(count):
        data = encoded(colour_of(number))
        (folder / f"{number:03}.png").write_bytes(data[:50] if number in broken else data)
        rows.append(f"{number:03}.png,{caption_of(number)}")
    (folder / "captions.csv").write_text("\n".join(rows) + "\n")
    return folder


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mtime = len(data), 0.5  # a fraction needs a PAX header, as in theirs
            archive.addfile(entry, io.BytesIO(data))


def write_shards(folder, sizes=(5, 3, 4)):
    """In img2dataset's layout."""
    number = 0
    for shard, size in enumerate(sizes):
        members = {}
        for row in range(size):
            key = f"{shard:05}{row:04}"
            members[f"{key}.jpg"] = encoded(colour_of(number), "JPEG")
            members[f"{key}.json"] = json.dumps({"key": key, "status": "success"}).encode()
            members[f"{key}.txt"] = caption_of(number).encode()
            number += 1
        write_tar(folder / f"{shard:05}.tar", members)
        (folder / f"{shard:05}_stats.json").write_text("{}")
    return folder
