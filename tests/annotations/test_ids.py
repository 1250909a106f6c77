import pytest

from aiem_jax.annotations.ids import bare_id, find_matches, match_ids
from aiem_jax.errors import AiemError


def test_ids_match_with_and_without_the_prefix():
    found = match_ids(["-a", "v_b", "v_c", "gone"], ["v_-a", "b", "v_v_c"])
    assert found == {"-a": "v_-a", "v_b": "b", "v_c": "v_v_c"}


def test_accents_match_however_they_are_stored():
    assert match_ids(["caf\xe9"], ["cafe\u0301"]) == {"caf\xe9": "cafe\u0301"}


def test_an_exact_match_wins_and_is_not_shared():
    assert match_ids(["a"], ["a", "v_a"]) == {"a": "a"}
    assert match_ids(["v_a", "a"], ["a"]) == {"a": "a"}


@pytest.mark.parametrize("sides", [(["v_a"], ["a", "v_v_a"]), (["a", "v_v_a"], ["v_a"])])
def test_ambiguity_is_an_error(sides):
    with pytest.raises(AiemError, match="v_a could mean a or v_v_a"):
        match_ids(*sides)


@pytest.mark.parametrize("one", ["a.b", "a.b.mp4", "v_a.b.MKV", "./a.b.mp4", "x\\y\\a.b.mov"])
@pytest.mark.parametrize("other", ["a.b", "a.b.mp4", "v_a.b", "y/a.b.webm"])
def test_every_spelling_matches_every_other(one, other):
    assert match_ids([one], [other, "a"]) == {one: other}


def test_folders_tell_videos_of_one_name_apart():
    files = ["train/001.mp4", "val/001.mp4", "001.mp4"]
    ids = ["train/001", "val\\001.mp4", "001"]
    assert match_ids(ids, files) == dict(zip(ids, files, strict=True))
    assert match_ids(["val/001"], ["train/001"]) == {}
    assert "train/001.mp4 or val/001.mp4" in find_matches(["001"], files[:2]).ambiguous["001"]
    assert set(find_matches(ids[:2], ["001"]).ambiguous) == set(ids[:2])


def test_a_path_means_that_file_below_the_folder():
    ids = ["val/001", "C:\\data\\clips\\002.mp4", "clips/deep/003", "004"]
    files = ["001.mp4", "train/001.mp4", "002.mp4", "deep/003.mp4", "deep/004.mp4"]
    assert find_matches(ids, files, "clips").found == dict(zip(ids[1:], files[2:], strict=True))


def test_an_extension_chooses_between_files_and_may_be_left_out():
    assert match_ids(["a.mov"], ["x/a.mp4", "x/a.mov"]) == {"a.mov": "x/a.mov"}
    assert match_ids(["a.mov", "a.mp4"], ["a.mp4"]) == {"a.mp4": "a.mp4"}
    for file in "a.mp4", "x/a.mp4":
        assert match_ids(["a", "a.mp4"], [file]) == {"a": file, "a.mp4": file}


def test_bare_ids_are_equal_for_one_video_only():
    assert bare_id("x\\v_abc.MP4") == bare_id("x/abc") == "x/abc"
    assert bare_id("v_x/abc") != bare_id("x/abc")


def test_an_ending_of_digits_is_passed_over_only_as_a_last_resort():
    assert match_ids(["walk", "ride.264"], ["walk.360", "ride"]) == {
        "walk": "walk.360",
        "ride.264": "ride",
    }
    assert match_ids(["a_1.360"], ["a_1", "a_1.360"]) == {"a_1.360": "a_1.360"}
    assert match_ids(["a_1.360"], ["a_1.264", "a_1.5"]) == {}
