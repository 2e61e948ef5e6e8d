"""Folders and drafts, on a disk and on a real S3 server."""

import json
import subprocess
import sys

import pytest

from shardfit.storage import access
from shardfit.storage.filesystems import filesystem
from shardfit.storage.store import DamagedError, Draft, Folder

WORKER = """
import json, sys
from shardfit.storage.store import Draft
draft = Draft.at(sys.argv[1])
draft.write(sys.argv[2], sys.argv[2].encode())
print(json.dumps(draft.checksums))
"""


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    if request.param == "disk":
        return Folder(str(tmp_path / "a [b]"))
    return Folder(request.getfixturevalue("s3").new_folder())


def finished(place, **files):
    draft = Draft(place, "key")
    for name, content in files.items():
        draft.write(name, content)
    return draft.finish()


def test_a_draft_adopts_what_a_process_with_nothing_but_the_environment_wrote(place):
    draft = Draft(place, "key")
    draft.write("own", b"own")
    command = [sys.executable, "-c", WORKER, draft.folder.url, "part"]
    draft.adopt(json.loads(subprocess.check_output(command, env=access.environment())))
    folder = draft.finish()
    assert list(folder.manifest()["files"]) == ["own", "part"]
    assert (folder.read("part"), folder.damage()) == (b"part", None)


def test_a_discarded_draft_leaves_no_file_of_any_writer(place):
    kept, draft = finished(place, a=b"a"), Draft(place, "key")
    draft.write("own", b"own")
    Draft.at(draft.folder.url).write("deep/part", b"never adopted")
    draft.discard()
    assert len(filesystem(place.url).find(place.url)) == 2
    assert kept.damage() is None


@pytest.mark.parametrize("content", [b"abc", b"abcdeF", None], ids=["cut", "altered", "deleted"])
def test_damage_is_found_and_never_read(place, content):
    folder = finished(place, shard=b"abcdef", other=b"whole")
    if content is None:
        filesystem(folder.url).rm_file(folder.path("shard"))
    else:
        folder.write("shard", content)
    assert folder.damage() == f"shard is {'damaged' if content else 'missing'}"
    with pytest.raises(DamagedError, match=r"/shard .* Run its job again"):
        folder.read("shard")
    assert folder.read("other") == b"whole"
