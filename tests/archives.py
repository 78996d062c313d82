"""The archive that NeMo wrote, and changed copies of it."""

import io
import tarfile

from folders import TESTS

ARCHIVE = TESTS / "store/written_by_nemo/streaming_hybrid.nemo"


def changed_archive(old="", new="", weights=None, compression=""):
    """With `new` for `old` in its config."""
    changed = io.BytesIO()
    with tarfile.open(ARCHIVE) as source, tarfile.open(fileobj=changed, mode=f"w:{compression}") as copy:
        for member in filter(tarfile.TarInfo.isfile, source):
            content = source.extractfile(member).read()
            if member.name.endswith(".yaml"):
                assert old.encode() in content
                content = content.replace(old.encode(), new.encode())
            if member.name.endswith(".ckpt"):
                content = weights or content
            member.size = len(content)
            copy.addfile(member, io.BytesIO(content))
    return changed.getvalue()
