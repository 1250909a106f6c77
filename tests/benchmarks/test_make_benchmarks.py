import shutil

import numpy as np
import pytest
from make_benchmarks import SENTENCES, main
from PIL import Image
from public_data import PHOTO_LISTS, SPLITS, flickr8k, ucf101

from aiem_jax.data.annotations import read_annotations
from aiem_jax.data.images.image_folder import ImageFolder
from aiem_jax.errors import AiemError
from aiem_jax.media.video import Video, duration
from aiem_jax.platform import files
from tests.videos import write_video

GROUPS = {"train": 17, "val": 18, "test": 22}
PHOTOS = range(24)


def marked(red, green):
    """Red says what is shown, and green in which split. Blurring wipes out the blue stripes."""
    picture = np.full((24, 32, 3), (20 + 9 * red, 60 + 60 * green, 30), np.uint8)
    picture[:, np.arange(32) % 8 < 4, 2] = 220
    return picture


def mark_of(picture):
    red, green, _ = picture.mean((0, 1))
    sharp = picture[:, 28:-28, 2].std() > 45
    return (round((red - 20) / 9), round((green - 60) / 60)) if sharp else None


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    root = tmp_path_factory.mktemp("downloads")
    for number, action in enumerate(SENTENCES):
        (folder := root / "UCF-101" / action).mkdir(parents=True)
        for place, group in enumerate(GROUPS.values()):
            path = folder / f"v_{action}_g{group}_c01.avi"
            write_video(path, [marked(number, place)] * 15, fps=25, codec="mpeg4")
    (photos := root / "flickr/Flicker8k_Dataset").mkdir(parents=True)
    (text := root / "flickr/Flickr8k_text").mkdir()
    for n in PHOTOS:
        Image.fromarray(marked(n, n % 3)).save(photos / f"{n}.jpg", quality=95)
    lines = [f'{n}.jpg#{k}\tPhoto {n} , in "version" {k} .' for n in PHOTOS for k in range(5)]
    (text / "Flickr8k.token.txt").write_text("\n".join([*lines, "0.jpg.1#0\tNo such photo .\n"]))
    for place, name in enumerate(PHOTO_LISTS.values()):
        (text / name).write_text("".join(f"{n}.jpg\n" for n in PHOTOS[place::3]))
    return root


@pytest.fixture
def flickr(downloads, tmp_path):
    return shutil.copytree(downloads / "flickr", tmp_path / "flickr")


@pytest.fixture(scope="module")
def made(downloads):
    sources = [f"--ucf101={downloads}/UCF-101", f"--flickr8k={downloads}/flickr"]
    main([str(downloads / "out"), *sources, "--most=1"])
    return downloads / "out"


@pytest.mark.parametrize(("name", "rate"), [("actions", 8), ("scenes", 4)])
def test_each_frame_shows_what_is_annotated_and_comes_from_its_split(made, name, rate):
    def subject(sentence):
        if name == "scenes":
            return int(sentence.split()[1])
        return list(SENTENCES.values()).index(sentence)

    pauses = 0
    for place, split in enumerate(SPLITS):
        [video] = read_annotations(made / name / f"{split}.json", "val")[0].values()
        path, times = made / name / f"videos/{video.id}.mp4", np.arange(0, video.duration, 1 / rate)
        assert duration(path) == pytest.approx(video.duration)
        expected = [
            next(((subject(e.sentence), place) for e in video.events if e.start <= t < e.end), None)
            for t in times
        ]
        with Video(path) as source:
            assert list(map(mark_of, source.frames(times, None))) == expected
        pauses += expected.count(None)
    assert pauses


def test_scenes_have_second_references_and_photos_to_pretrain_on(made):
    first, second = (
        read_annotations(made / "scenes" / name, "val")[0]["test_0000"].events
        for name in ("test.json", "test_2.json")
    )
    assert [(e.start, e.end, e.sentence[:8]) for e in first] == [
        (e.start, e.end, e.sentence[:8]) for e in second
    ]
    assert not set(first) & set(second)
    samples = ImageFolder(files.absolute(made / "scenes/photos/captions.csv")).samples
    assert {(int(name[:-4]) % 3, len(captions)) for name, captions in samples} == {(0, 5)}
    assert samples[0][1][0].endswith(' , in "version" 0 .')


def test_the_seed_alone_decides(made, downloads, tmp_path):
    for seed in (0, 1):
        main([f"{tmp_path}/{seed}", f"--ucf101={downloads}/UCF-101", "--most=1", f"--seed={seed}"])
    for name in ("actions/val.json", "actions/videos/val_0000.mp4"):
        again, other = ((tmp_path / seed / name).read_bytes() for seed in "01")
        assert again == (made / name).read_bytes() != other


def test_kaggles_layout_is_split_by_photo(flickr):
    shutil.rmtree(flickr / "Flickr8k_text")
    (flickr / "Flicker8k_Dataset").rename(flickr / "Images")
    rows = [f'{n}.jpg,"Photo {n} , version {k} ."' for n in PHOTOS for k in range(5)]
    (flickr / "captions.txt").write_text("\n".join(["image,caption", *rows]))
    splits = flickr8k(flickr, 0)
    assert [len(splits[split]) for split in SPLITS] == [18, 3, 3]
    assert len({photo.path for photos in splits.values() for photo in photos}) == 24
    assert splits == flickr8k(flickr, 0) != flickr8k(flickr, 1)


def test_incomplete_downloads_are_named(downloads, flickr):
    with pytest.raises(AiemError, match="no clip of ApplyEyeMakeup in groups 1 to 17"):
        ucf101(downloads / "UCF-101/Archery", SENTENCES, 0)
    with pytest.raises(AiemError, match="holds neither"):
        flickr8k(flickr / "Flicker8k_Dataset", 0)
    with pytest.raises(AiemError, match="only 0 of the 25"):
        flickr8k(flickr / "Flickr8k_text", 0)
    (flickr / "Flickr8k_text" / PHOTO_LISTS["test"]).write_text("0.jpg\n")
    with pytest.raises(AiemError, match=r"0\.jpg is also in"):
        flickr8k(flickr, 0)
    (flickr / "Flickr8k_text" / PHOTO_LISTS["test"]).unlink()
    with pytest.raises(AiemError, match=r"but not Flickr_8k\.testImages"):
        flickr8k(flickr, 0)


def test_nothing_is_half_written_or_replaced(made, flickr, tmp_path):
    for n in PHOTOS[1::3]:  # val, which follows train
        (flickr / f"Flicker8k_Dataset/{n}.jpg").write_text("broken")
    with pytest.raises(SystemExit, match=r"\.jpg: it is not an image"):
        main([str(tmp_path / "out"), f"--flickr8k={flickr}", "--most=1"])
    assert not list((tmp_path / "out").iterdir())
    with pytest.raises(SystemExit, match="scenes exists"):
        main([str(made), f"--flickr8k={flickr}"])
