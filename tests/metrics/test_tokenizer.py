import csv
import random
import string
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.data.annotations import read_annotations
from aiem_jax.metrics.meteor import meteor_folder
from aiem_jax.metrics.tokenizer import tokenize, tokenize_lines


@pytest.mark.parametrize(
    ("sentence", "tokens"),
    [
        ("She won't, and cannot.", "she wo n't and can not"),
        ('Mr. Lee (a cook) says "go"...', "mr. lee -lrb- a cook -rrb- says go"),
        ("Add 1 1/2 cups, salt/oil & a stir-fry", "add 1\xa01/2 cups salt/oil & a stir-fry"),
        ("sauté|||stir\r\nthen\x0bwait", "saut | | | stir then wait"),
        (" ... ", ""),
    ],
)
def test_tokens(sentence, tokens):
    assert tokenize(sentence) == tokens


def test_the_next_line_decides_a_final_initial():
    lines = ["plan B.", "The plan B.", "the end"]
    assert tokenize_lines(lines) == ["plan b", "the plan b.", "the end"]


@given(st.text())
def test_any_text_gives_one_lower_case_line(text):
    tokens = tokenize(text)
    assert set(tokens) <= set(string.ascii_lowercase + string.digits + string.punctuation + " \xa0")


def assert_same_as_stanford(sentences):
    from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS

    lines = ["".join(c if " " <= c <= "~" else " " for c in text) for text in sentences]
    jar = meteor_folder().parent / "tokenizer/stanford-corenlp-3.4.1.jar"
    command = ["java", "-cp", jar, "edu.stanford.nlp.process.PTBTokenizer"]
    output = subprocess.run(
        [*command, "-preserveLines", "-lowerCase"],
        input="\n".join([*lines, lines[-1], ""]),
        capture_output=True,
        encoding="utf-8",
        check=True,
    ).stdout.split("\n")
    theirs = [" ".join(w for w in o.rstrip().split(" ") if w not in PUNCTUATIONS) for o in output]
    assert tokenize_lines(sentences) == theirs[: len(lines)]


def test_odd_sentences_match_stanfords_tokenizer(java):
    pieces = [
        *("a", "I", "B", "s", "t", "n", "man", "The ", "re", "etc", "Mr", "no", "com", "www"),
        *("1", "12", "350", "1000", "o", "y", "gonna", "U.S.", "&amp;", "<unk>", "http://", ":-)"),
        *("  ''..,,--//" * 2 + string.punctuation),
    ]
    chooser = random.Random(0)
    assert_same_as_stanford(["".join(chooser.choices(pieces, k=6)) for _ in range(3000)])


@pytest.mark.slow
def test_published_sentences_match_stanfords_tokenizer(java, shared):
    folder = shared / "data/annotations"
    youcook2 = folder / "youcook2/youcookii_annotations_trainval.json"
    sources = [(file, "val") for file in sorted(folder.glob("activitynet/*.json"))]
    sentences = [
        event.sentence
        for source in [*sources, (youcook2, "train"), (youcook2, "val")]
        for video in read_annotations(*source)[0].values()
        for event in video.events
    ]
    for file in sorted(shared.glob("data/photos/*/captions.csv")):
        with file.open(newline="", encoding="utf-8") as rows:
            sentences += [row["caption"] for row in csv.DictReader(rows)]
    assert len(sentences) > 100_000
    assert_same_as_stanford(sentences)
