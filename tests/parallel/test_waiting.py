"""The time that a worker is said to have waited for the others."""

from types import SimpleNamespace

from shardfit.parallel import peers


def test_collectives_that_overlap_count_once(monkeypatch):
    monkeypatch.setattr(peers, "_gang", peers._Gang())
    for start, end in [(100, 104), (101, 105), (103, 105), (107, 108)]:
        monkeypatch.setattr(peers, "time", SimpleNamespace(monotonic=lambda end=end: end))
        peers.waited(end - start)
    assert peers.waited() == 6
