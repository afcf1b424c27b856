"""Changing what lies inside a checkpoint's files, so that the checksums around it still hold."""

import base64
import io
import re
import zipfile


def zipped(members, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def rewritten(name, data, change):
    """`data` after `change(name, data)` of each file in it, through zips of zips and SB3's pickles in JSON."""
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return zipped({one: rewritten(f"{name}/{one}", archive.read(one), change) for one in archive.namelist()})

    def encoded(match):
        return match[1] + base64.b64encode(change(f"{name}:{match[2].decode()}", base64.b64decode(match[3])))

    return change(name, re.sub(rb'("(\w+)": \{\s*":type:": "[^"]*",\s*":serialized:": ")([^"]*)', encoded, data))
