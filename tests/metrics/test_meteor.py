import gzip
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from aiem_jax.errors import AiemError
from aiem_jax.metrics import java as java_module
from aiem_jax.metrics import meteor as meteor_module
from aiem_jax.metrics import paraphrases
from aiem_jax.metrics.meteor import Meteor, meteor_folder
from aiem_jax.metrics.tokenizer import tokenize

PAIR = ("a man cuts onions", "a man is slicing an onion")


@pytest.fixture
def small_table(tmp_path, monkeypatch):
    """The real jar beside a paraphrase table of two entries, which is quick to read."""
    (tmp_path / "data").mkdir()
    entries = b"0.5\nblip\nzorp zap\n0.5\nus army\ntroops\n"
    (tmp_path / "data/paraphrase-en.gz").write_bytes(gzip.compress(entries))
    (tmp_path / "meteor-1.5.jar").symlink_to(meteor_folder() / "meteor-1.5.jar")
    monkeypatch.setattr(meteor_module, "meteor_folder", lambda: tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path


def test_the_last_cut_serves_only_the_words_and_the_table_that_it_was_made_for(small_table):
    table, kept = small_table / "data/paraphrase-en.gz", small_table / "cache/aiem/paraphrases.npz"

    def phrases(words):
        cut = paraphrases.table_for(table, set(words.split()))
        return gzip.decompress(cut).split(b"\n")[1::3]

    assert phrases(b"blip zorp zap") == [b"blip"]
    assert phrases(b"us army troops") == [b"blip", b"us army"]  # widened
    written = kept.stat().st_ino
    assert phrases(b"blip zorp zap") == [b"blip", b"us army"] and kept.stat().st_ino == written
    whole = kept.read_bytes()
    for damaged in (b"", whole[:-40], whole.replace(b"troops", b"troopz")):
        kept.write_bytes(damaged)
        assert phrases(b"us army troops") == [b"us army"]
    table.write_bytes(gzip.compress(b"0.5\narmy\ntroops\n"))
    assert phrases(b"us army troops") == [b"army"]
    assert phrases(b"us") == []


def test_java_restarts_only_for_new_paraphrases(java, small_table, monkeypatch):
    monkeypatch.setenv("_JAVA_OPTIONS", "-Duser.language=de -Duser.country=DE")
    with Meteor() as meteor:
        meteor.expect(["u.s. army", "troops"])
        assert meteor.sentence_scores([("a b", "a b"), ("", "a"), ("a ||| b\n", "a b")]) == [
            1,
            0,
            1,
        ]
        first = meteor.java
        assert meteor.sentence_scores([("u.s. army", "troops"), ("new", "words")])[0] > 0
        assert meteor.java is first
        assert meteor.sentence_scores([("blip", "zorp-zap")])[0] > 0
        assert first.process.poll() is not None


def test_each_pair_is_aligned_once_and_a_dead_process_is_an_error(java, small_table):
    with Meteor() as meteor:
        scores = meteor.sentence_scores([PAIR])
        meteor.java.process.kill()
        assert meteor.sentence_scores([PAIR, PAIR]) == scores * 2
        with pytest.raises(AiemError, match="Java process died"):
            meteor.sentence_scores([PAIR[::-1]])


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo no memory >&2", "died: no memory"),
        ("read line; echo Error: what; read line", "unexpected answer 'Error: what'"),
        ("read line; read line", "gave no answer"),
    ],
)
def test_a_broken_java_is_an_error(small_table, monkeypatch, script, message):
    (small_table / "java").write_text(f'#!/bin/sh\n[ "$1" = -version ] && exit\n{script}\n')
    (small_table / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(small_table))
    if message == "gave no answer":
        monkeypatch.setattr(java_module, "MOST_SILENT_SECONDS", 0.1)
    with Meteor() as meteor, pytest.raises(AiemError, match=message):
        meteor.sentence_scores([PAIR])


@pytest.mark.slow
def test_the_cut_table_and_summed_counts_equal_the_plain_jar(java):
    from pycocoevalcap.meteor.meteor import Meteor as CocoMeteor

    sentences = [
        *("The U.S. army's well-known men don't stop", "American troops keep going, don't they"),
        *("add 1 1/2 cups & stir", "pour one and a half cups and mix", "e-mail a lot of people"),
        *("send an email to many persons", "it's 5 p.m. (tea-time)", "it is five o'clock", "..."),
    ]
    tokens = [tokenize(sentence) for sentence in sentences]
    pairs = [(first, second) for first in tokens for second in tokens]
    sides = [{n: [pair[side]] for n, pair in enumerate(pairs)} for side in (1, 0)]
    pooled, singles = CocoMeteor().compute_score(*sides)
    with Meteor() as meteor:
        assert meteor.sentence_scores(pairs) == pytest.approx(singles, abs=1e-12)
        assert meteor.pooled_scores([pairs, []]) == pytest.approx([pooled, 0], abs=1e-12)


TRAINER = """
import pathlib, signal, sys
from aiem_jax.metrics import meteor
meteor.meteor_folder = lambda: pathlib.Path(sys.argv[1])
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: None)
scorer = meteor.Meteor()
scorer.expect(["a b c"])
for line in sys.stdin:
    print(scorer.sentence_scores([(line, line)])[0], scorer.java.process.pid, flush=True)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_java_outlives_a_signal_to_the_group_but_not_its_parent(java, small_table):
    def ask(sentence):
        print(sentence, file=parent.stdin, flush=True)
        return parent.stdout.readline().split()

    def is_running(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
        except OSError:
            return False

    command = [sys.executable, "-c", TRAINER, small_table]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as parent:
        _, pid = ask("a b")
        os.killpg(parent.pid, signal.SIGINT)
        os.killpg(parent.pid, signal.SIGTERM)
        assert ask("b c") == ["1.0", pid]
        parent.kill()
    for _ in range(600):
        if is_running(pid):
            time.sleep(0.05)
    assert not is_running(pid)
