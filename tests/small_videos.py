"""Videos of things that move over grey, for `small_detectors.rectangle_detector` to find."""

from fractions import Fraction

import av
import numpy as np

from nearkin.data.catalog import Catalog, Record
from nearkin.data.images.video import Video
from small_detectors import scene

SIZE = (160, 120)
SIDE = 32

_OPTIONS = {"libx264": {"crf": "10", "preset": "veryfast"}, "libx264rgb": {"crf": "0"}}


def moving(thing, start, step, frames):
    """A thing's box in each of some frames. It is at `start` in frame 1, seen or not."""
    corners = {at: np.add(start, np.multiply(step, at - 1)).round().astype(int) for at in frames}
    return {at: (thing, (int(x), int(y), SIDE, SIDE)) for at, (x, y) in corners.items()}


def scenes(count, *paths):
    return [scene(SIZE, [path[at] for path in paths if at in path]) for at in range(1, count + 1)]


def write_video(path, images, milliseconds=None, turn=0, mirrored=False, codec="libx264", **muxing):
    """`milliseconds` is each frame's time. `turn` is how far a player turns it anticlockwise."""
    milliseconds = milliseconds or range(0, 40 * len(images), 40)
    with av.open(path, "w", container_options=muxing) as container:
        stream = container.add_stream(codec, 25, _OPTIONS.get(codec, {}))
        stream.pix_fmt = "rgb24" if codec == "libx264rgb" else "yuv420p"
        stream.width, stream.height = images[0].size
        stream.codec_context.time_base = Fraction(1, 1000)
        stream.codec_context.gop_size = 10
        if turn or mirrored:
            stream.set_display_rotation(turn, hflip=mirrored)
        for image, time in zip(images, milliseconds, strict=True):
            frame = av.VideoFrame.from_image(image)
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def write_lossless(path, images):
    """For the tests' tiny models, which a little bleeding of colour misleads."""
    return write_video(path, images, codec="libx264rgb")


def video_at(path):
    return Video(Catalog.of_files(path.parent, [Record(path.name)]).image(0))


def difference(first, second):
    """The mean, in grey levels."""
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()
