import numpy as np
import pytest

from aiem_jax.errors import AiemError
from aiem_jax.phrases.corpus import Phrase
from aiem_jax.phrases.table import PhraseTable, read_list
from tests.phrases.fakes import HashEmbedder


@pytest.fixture
def table():
    phrases = [Phrase("sautéing onion", 2, None), Phrase("rowing", 1, "own")]
    return PhraseTable.embed(phrases, HashEmbedder(), ["v_abcdefghijk"])


def test_round_trip_over_an_earlier_table(table, tmp_path):
    PhraseTable.embed([Phrase("old", 1, None)], HashEmbedder()).save(tmp_path / "t")
    table.save(tmp_path / "t")
    loaded = PhraseTable.load(tmp_path / "t")
    assert (loaded.phrases, loaded.videos) == (table.phrases, {"own", "v_abcdefghijk"})
    np.testing.assert_array_equal(loaded.embeddings, table.embeddings)
    assert [path.name for path in tmp_path.iterdir()] == ["t"]


def test_other_files_are_never_replaced(table, tmp_path):
    table.save(tmp_path / "t")
    (notes := tmp_path / "t" / "notes.txt").write_text("mine")
    for target in tmp_path, tmp_path / "t", notes:
        with pytest.raises(AiemError, match="not just a phrase table"):
            table.save(target)
    assert notes.read_text() == "mine"


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-4]),
        lambda path: path.unlink(),
        lambda path: np.save(path, np.zeros((3, 8))),
        lambda path: np.save(path, np.array([{}, {}])),
    ],
)
def test_damaged_embeddings(table, tmp_path, damage):
    table.save(tmp_path / "t")
    damage(tmp_path / "t" / "embeddings.npy")
    with pytest.raises(AiemError, match="damaged"):
        PhraseTable.load(tmp_path / "t")


def test_another_embedder_is_refused_but_not_another_name(table):
    table.require_embedder("./a/copy", "weights-1")
    with pytest.raises(AiemError, match="embedded by hash"):
        table.require_embedder("hash", "weights-2")


def test_validation_videos_are_refused(table):
    table.require_without(["other"])
    with pytest.raises(AiemError, match=r"\(abcdefghijk\)"):
        table.require_without(["other", "abcdefghijk"])


def test_a_list_as_people_save_it(tmp_path):
    (path := tmp_path / "list.txt").write_bytes(
        "\ufeff# Sport\r\n rowing \r\n\r\n---\r\nriding\u00a0a  horse\rrowing".encode()
    )
    assert read_list(path) == ["rowing", "riding a horse"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_a_list_as_notepad_saves_it(tmp_path, encoding):
    (path := tmp_path / "list.txt").write_bytes("rowing\r\nsaut\xe9ing\r\n".encode(encoding))
    assert read_list(path) == ["rowing", "saut\xe9ing"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n# x\n", "no phrases"),
        ("caf\xe9s\n".encode("cp1252"), "line 1: not UTF-8"),
        (b"rowing\0\0", "UTF-8"),
        (b"a\n" + b"b" * 1001, "line 2"),
    ],
)
def test_bad_lists(tmp_path, content, message):
    (path := tmp_path / "list.txt").write_bytes(content)
    with pytest.raises(AiemError, match=message):
        read_list(path)


def test_a_table_without_ids_still_knows_its_videos_when_they_are_named(table):
    shared = table.without_ids()
    assert not [
        name for name in (b"own", b"abcdefghijk") if name in shared.contents()["phrases.json"]
    ]
    with pytest.raises(AiemError, match=r"validation videos \(abcdefghijk\.mp4\)"):
        shared.without_ids().require_without(["abcdefghijk.mp4", "other"])
    assert shared.with_ids(["own", "other"]).phrases == table.phrases
