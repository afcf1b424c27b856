import io
import tarfile
import zipfile

import pytest

from bridge.checkpoints.archives import Archive, unpack
from bridge.errors import InputError


@pytest.mark.parametrize(
    "name", ["../escaped", "a/../../escaped", "/escaped", "..\\escaped", "C:escaped", ".. /escaped"]
)
def test_no_member_reaches_outside(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(name, "text")
    with pytest.raises(InputError, match="outside"):
        unpack(tmp_path / "a.zip", tmp_path / "inner")
    assert [path.name for path in tmp_path.rglob("*")] == ["a.zip"]


def test_links_in_a_tar_file_are_not_made(tmp_path):
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        link, file = tarfile.TarInfo("link"), tarfile.TarInfo("link/file")
        link.type, link.linkname, file.size = tarfile.SYMTYPE, "..", 4
        archive.addfile(link)
        archive.addfile(file, io.BytesIO(b"text"))
    unpack(tmp_path / "a.tar.gz", tmp_path / "inner")
    assert (tmp_path / "inner/link/file").read_text() == "text"
    assert not (tmp_path / "file").exists()


def test_a_zip_bomb_is_refused_before_it_is_unpacked():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(70 << 20))
    with pytest.raises(InputError, match="unpacks to 70 MiB"):
        Archive(file.getvalue(), "bomb.zip")
