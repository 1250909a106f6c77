from aiem_jax.events import Event
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.systems.evaluation import score_once
from aiem_jax.train.logs import best_step

BOW, BALL = Event(0, 5, "an archer shoots a bow"), Event(6, 9, "a girl kicks a red ball")


def validated(predicted, *true):
    references = [{"video": events} for events in true]
    return score_once(Scorer(meteor=False), {"video": predicted}, references, lambda: False)


def test_on_videos_of_one_sentence_the_checkpoint_with_no_wrong_event_is_the_best():
    right, padded = validated([BOW], [BOW]), validated([BOW, BALL], [BOW])
    assert best_step([{"step": 1, **right}, {"step": 2, **padded}], [1, 2]) == 1


def test_cider_is_kept_where_a_video_has_several_sentences():
    assert validated([BOW, BALL], [BOW, BALL])["cider"] > 900
    assert "cider" in validated([BOW], [BOW], [BALL])
