"""The names that columns usually have, compared without case, spaces or punctuation."""

import re
import unicodedata

# Two of a field's names in one table are an error, unless one is the field's own.
COMMON_NAMES = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath", "imagename", "img"),
    "label": ("label", "identity", "class", "classname"),
    "camera": ("camera",),
    "domain": ("domain",),
    "group": ("group",),
    "box": ("box",),
    "split": ("split",),
}

_GROUPS = ("encounter", "sighting", "session", "tracklet", "video", "sequence", "seq", "burst")
DAYS = ("date", "day", "datetime", "timestamp", "datetaken", "datecaptured", "capturedate")

# Failing those, the first of these that a table has.
OTHER_NAMES = {
    "path": ("imgpath", "imgname", "imagefile", "imageid", "imgid", "photo", "picture"),
    "label": (
        *("individual", "individualid", "identityid", "personid", "pid", "vehicleid"),
        *("animalid", "itemid", "productid", "classid", "labelid", "labels", "labelgroup"),
    ),
    "camera": ("cameraid", "camid", "cam"),
    "domain": (),
    "group": ("groupid", *(name + end for name in _GROUPS for end in ("", "id")), *DAYS),
    "box": ("bbox", "boundingbox", "xywh"),
    "split": ("subset", "set", "partition", "part", "phase", "evaluationstatus", "originalsplit"),
}

FRAME_NAMES = ("frame", "framenumber", "frameid")  # of a video
TRACK_NAMES = ("track", "trackid")

# Columns of true and false that mark a part.
PART_FLAGS = {
    "isquery": "query",
    "isgallery": "gallery",
    "istrain": "train",
    "istraining": "train",
    "istrainingimage": "train",
    "istest": "test",
}


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", name).lower()) or name.strip()
