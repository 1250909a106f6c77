import random

import pytest

from aiem_jax.platform import urls


@pytest.mark.parametrize(
    ("url", "safe"),
    [
        ("http://bob:SECRET@host:8000/v1?key=SECRET", "http://host:8000"),
        ("RTSP://10.0.0.7/user=admin&password=SECRET&channel=1", "rtsp://10.0.0.7"),
        ("rtmp://[::1]:1935/live/SECRET", "rtmp://[::1]:1935"),
        ("srt://host:9000?passphrase=SECRET", "srt://host:9000"),
        ("rtsp://admin:SEC@RET@host/door", "rtsp://host"),
        ("rstp://SECRET@host", "rstp://host"),
        ("rtsp://admin:12/SECRET@host/door", "rtsp://..."),
        ("http://host/a?key=a@SECRET", "http://..."),
        ("rtsp://admin:SECRET/door", "rtsp://..."),
        ("rtsp:/admin:SECRET@host", "the URL"),
        ("admin:SECRET@host/door", "the URL"),
        ("", "the URL"),
    ],
)
def test_only_the_scheme_host_and_port_are_shown(url, safe):
    assert urls.safe_url(url) == safe


def test_no_part_of_any_password_is_shown():
    rng = random.Random(0)
    for _ in range(5000):
        secret = "".join(rng.choices("QZ79/?#@:%&=[]. \n\\", k=rng.randint(1, 8)))
        for form in ("rtsp://u:{}@host/a", "http://{}@host", "http://host/{}", "http://host?k={}"):
            shown = urls.safe_url(form.format(secret))
            assert shown[4:] in ("://host", "://..."), secret


def test_fingerprints_tell_cameras_apart_and_cannot_confirm_a_guess(tmp_path, monkeypatch):
    def on_machine(name, url):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / name))
        urls._key.cache_clear()
        return urls.fingerprint(url)

    first = on_machine("a", "rtsp://u:old@host/cam?channel=1")
    assert first == on_machine("a", "rtsp://u:new@host/cam?channel=1")
    assert first != on_machine("a", "rtsp://u:old@host/cam?channel=2")
    assert first != on_machine("b", "rtsp://u:old@host/cam?channel=1")
    (tmp_path / "file").touch()
    assert len(on_machine("file", "rtsp://host")) == 6
