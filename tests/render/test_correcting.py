"""Correcting drafts: from `aiem caption`, through the browser, to the table that training reads."""

import csv
import itertools
import random
import shutil
from fractions import Fraction
from pathlib import Path

import pytest

import aiem_jax
from aiem_jax.annotations.page import data_in
from aiem_jax.cli.main import main
from aiem_jax.events import Event
from aiem_jax.render.formats import to_csv
from tests.fake_captioner import FakeCaptioner
from tests.videos import write_video

DRAFT = [(1, 3, "cut"), (3, 5, "sew"), (7, 9, "cut")]
ODD = "x/=é #1 (50%).mp4"
FOLDER = {
    "a.mp4": [Event(*event, 0.9) for event in DRAFT],
    "b.mp4": [],
    ODD: [Event(2, 4, "tie", 0.2)],
}
INDEX = "aiem-index.html"
# As in browsers that give each file its own storage.
OWN_STORAGE = """for (const name of ["getItem", "setItem"]) {
    const original = Storage.prototype[name];
    Storage.prototype[name] = function (key, value) {
        return original.call(this, location.pathname + key, value);
    };
}"""


@pytest.fixture
def draft(tmp_path, monkeypatch):
    """Captions videos of 10 s with the given events, and gives the folder of their pages."""
    monkeypatch.setitem(vars(aiem_jax), "Captioner", FakeCaptioner)
    monkeypatch.chdir(tmp_path)

    def draft(videos, *options, seconds=10, pictures=10, status=0):
        def events(_, video):
            list(video.frames([0, seconds + 1], 8))
            return videos[video.name.removeprefix("videos/")]

        monkeypatch.setattr(FakeCaptioner, "events", events)
        shutil.rmtree("videos", ignore_errors=True)
        Path("videos/x").mkdir(parents=True)
        for name, own in videos.items():
            if own is None:
                Path("videos", name).write_text("no video")
            else:
                write_video(Path("videos", name), pictures, fps=Fraction(pictures, seconds))
        words = ["caption", "fake", "videos", "--format", "html", "-o", "pages/", *options]
        assert main(words) == status
        return tmp_path / "pages"

    return draft


@pytest.fixture
def editing(draft, tab):
    tab.open(draft({"a.mp4": FOLDER["a.mp4"]}) / "a.html")
    return tab


def listed(index):
    return [video["name"] for video in data_in(index.read_text(), "index", "")]


def test_the_index_puts_the_least_sure_first_and_keeps_the_pages_of_earlier_runs(draft):
    pages = draft(FOLDER | {"broken.mp4": None}, status=1)
    assert listed(pages / INDEX) == ["b.mp4", ODD, "a.mp4"]
    (pages / "b.html").unlink()
    draft({"c.mp4": [Event(0, 1, "cut", 0.5)]})
    assert listed(pages / INDEX) == [ODD, "c.mp4", "a.mp4"]


def test_the_index_never_replaces_a_users_file(draft):
    pages = draft({"a.mp4": []})
    assert not (pages / INDEX).exists()
    (pages / INDEX).write_text("mine")
    for _ in range(2):
        draft({"a.mp4": [], "b.mp4": []}, "--overwrite")
    assert (pages / INDEX).read_text() == "mine"
    assert [listed(path) for path in pages.glob("aiem-index-*")] == [["a.mp4", "b.mp4"]]


@pytest.mark.slow
def test_a_dragged_edge_snaps_and_takes_its_neighbour_along(editing):
    editing.drag(0, "end", 1)
    assert editing.saved_events() == [(1, 4, "cut"), (4, 5, "sew"), (7, 9, "cut")]
    editing.drag(2, "start", -1.97)
    assert editing.saved_events()[1:] == [(4, 5, "sew"), (5, 9, "cut")]
    editing.drag(0, "end", 4)
    assert editing.saved_events()[:2] == [(1, 4.95, "cut"), (4.95, 5, "sew")]
    editing.press("Control+z", "Control+z", "Control+z")
    editing.page.keyboard.down("Shift")
    editing.drag(0, "end", 1)
    editing.page.keyboard.up("Shift")
    assert editing.saved_events() == [(1, 4, "cut"), *DRAFT[1:]]


@pytest.mark.slow
def test_the_keyboard_does_every_edit_and_they_survive_a_reload(editing):
    press, right = editing.press, "ArrowRight"
    press("ArrowDown", right, right, right, "o")  # the picked event grows into its neighbour
    press(right, right, "i")  # in a gap, the next event starts earlier
    press(right, right, "s", "2")
    assert editing.saved_events() == [(1, 4, "cut"), (4, 5, "sew"), (6, 8, "cut"), (8, 9, "sew")]
    press("Home", "a")
    editing.type("wait a second")  # its letters are no commands
    press("ArrowDown", "j", "Enter", "x", "Escape", "ArrowDown", "Delete", "Control+z", "Control+y")
    edited = [(0, 1, "wait a second"), (1, 5, "cut"), (8, 9, "sew")]
    assert editing.saved_events() == edited and editing.table.name == "a.csv"
    editing.reload()
    assert editing.saved_events() == edited
    editing.page.get_by_text("Use the draft").click()
    assert editing.saved_events() == DRAFT


@pytest.mark.slow
def test_while_the_video_plays_the_keys_act_on_the_event_that_is_showing(editing):
    editing.press("ArrowDown", "ArrowRight", "Space")
    editing.page.wait_for_function("video.currentTime > 3.1 && (video.pause(), true)")
    editing.press("Enter")
    editing.page.keyboard.insert_text("tie")
    editing.page.locator(".bar").nth(2).click()  # without Enter
    assert editing.saved_events() == [DRAFT[0], (3, 5, "tie"), DRAFT[2]]


@pytest.mark.slow
def test_an_event_with_no_label_is_not_saved(editing):
    messages = []
    editing.page.on("dialog", lambda dialog: (messages.append(dialog.message), dialog.accept()))
    editing.page.on("download", lambda _: messages.append("saved"))
    editing.press("a", "Escape", "End", "Control+s", "2")
    assert editing.saved_events()[0] == (0, 1, "sew")
    assert "no label" in messages[0] and messages[1:] == ["saved"]


@pytest.mark.slow
def test_text_stays_text_in_the_page_and_in_a_spreadsheet(editing):
    texts = ["=1+1", "'+1", '@a, "b";=c', "<img src=x onerror=ran=1>", "7", "-é 縫う", "a, b"]
    editing.page.locator("#group").fill("=me")
    editing.press("Enter", "ArrowDown")
    for text in texts:
        editing.press(".", ".", "s", "Enter")
        editing.type(text)
    video = editing.save()["a"]
    assert [event.sentence for event in video.events[1:-2]] == texts and video.group == "=me"
    assert editing.page.locator(".sentence").all_inner_texts()[1:-2] == texts
    assert editing.page.evaluate("window.ran") is None
    saved, drafted = editing.table.read_text(), to_csv([("a.mp4", video.events)])
    rows = list(csv.reader(saved.splitlines()))
    assert [row[:4] for row in rows] == list(csv.reader(drafted.splitlines()))
    assert {row[4] for row in rows} == {"group", "'=me"}


@pytest.mark.slow
def test_any_keys_leave_events_in_order_and_undo_takes_them_all_back(editing):
    keys = [*"iiooosssj12.,", "ArrowDown", "ArrowUp", "ArrowRight", "ArrowLeft", "Delete"]
    editing.press(*random.Random(0).choices(keys, k=100))
    events = editing.saved_events()
    assert events != DRAFT and all(0 <= start < end <= 10 for start, end, _ in events)
    assert all(one[1] <= other[0] for one, other in itertools.pairwise(events))
    while editing.page.get_by_role("button", name="Undo").is_enabled():
        editing.press("Control+z")
    assert editing.saved_events() == DRAFT


@pytest.mark.slow
@pytest.mark.parametrize("own_storage", [False, True])
def test_a_folder_saves_one_table(draft, tab, own_storage):
    if own_storage:
        tab.page.add_init_script(OWN_STORAGE)
    tab.open(draft({"a.mp4": FOLDER["a.mp4"]}) / "a.html")  # before there is an index
    tab.press("ArrowDown", "Delete")
    pages = draft(FOLDER)
    for name in "a.mp4", ODD:
        tab.page.goto((pages / name).with_suffix(".html").as_uri())
        tab.page.wait_for_url(f"**/{INDEX}#*")
        assert tab.position() == 0 and tab.text("h1") == name
    tab.press("ArrowDown", "Enter")
    tab.type("knot")
    tab.page.locator("#group").fill("left")
    tab.press("Enter", "c")
    assert tab.position() == 0 and tab.text("h1") == "a.mp4"

    tab.page.goto("about:blank")
    tab.open(pages / INDEX)
    assert tab.text("h1") == "b.mp4" and tab.text("#progress") == "1 of 3 checked"
    assert {id: (video.events, video.group) for id, video in tab.save().items()} == {
        "a": ((Event(*DRAFT[1]), Event(*DRAFT[2])), None),
        "b": ((), None),
        ODD.removesuffix(".mp4"): ((Event(2, 4, "knot"),), "left"),
    }
    tab.page.get_by_label("Save only checked videos").check()
    assert list(tab.save()) == [ODD.removesuffix(".mp4")]

    tab.open(Path(shutil.copy(pages / "a.html", "sent.html")).absolute())  # it works alone too
    assert tab.saved_events() == DRAFT


@pytest.mark.slow
def test_a_new_draft_keeps_corrections_and_references_can_be_taken_over(draft, tab):
    index = draft(FOLDER) / INDEX
    tab.open(index)
    tab.press("c", "ArrowDown", "Delete")
    Path("old.csv").write_text("video,start,end,sentence,group\na,0,1,mine,right\n")
    draft({name: [Event(5, 6, "new")] for name in FOLDER}, "--references", "old.csv")
    tab.reload()
    assert [len(video.events) for video in tab.save().values()] == [1, 0, 0]
    assert tab.saved_events() == [(5, 6, "new")]
    tab.page.locator("#all-references").click()
    assert tab.saved_events() == [(0, 1, "mine")] and tab.save()["a"].group == "right"
    tab.press("PageDown")
    assert "earlier draft" in tab.text("#notice")
    tab.page.get_by_role("button", name="Use the draft").click()
    assert tab.saved_events("b") == [(5, 6, "new")] and not tab.text("#notice")


@pytest.mark.slow
def test_two_tabs_share_their_edits_and_full_storage_is_reported(editing):
    other = editing.page.context.new_page()
    other.goto(editing.page.url)
    other.locator(".card").first.click()
    other.keyboard.press("Delete")
    editing.page.wait_for_function("facts.textContent.includes('2 events')")
    editing.page.evaluate("() => { Storage.prototype.setItem = () => { throw Error('full') } }")
    editing.press("End", "ArrowUp", "Delete")
    assert "a reload loses your edits" in editing.text("#warning")
    assert editing.saved_events() == [DRAFT[1]]


@pytest.mark.slow
def test_an_hour_with_hundreds_of_events_opens_zoomed_in(draft, tab):
    events = [Event(6 * n, 6 * n + 6, f"step {n % 20}") for n in range(600)]
    tab.open(draft({"a.mp4": events}, seconds=3600, pictures=60) / "a.html")
    tab.page.locator(".card").nth(500).click()
    assert tab.position() == 3000 and "50:00" in tab.text("#ticks")
    tab.drag(500, "end", 3)
    saved = tab.saved_events()
    assert len(saved) == 600 and saved[500][1] == saved[501][0] == pytest.approx(3009, abs=0.2)
