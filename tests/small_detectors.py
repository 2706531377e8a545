"""Frames of rectangles on grey, and a detector for them that needs no training and no PyTorch."""

import onnx
from PIL import Image

from nearkin.detection.framing import Framing
from nearkin.detection.onnx_detector import described

GREY = (128, 128, 128)

# A pixel within a rectangle proposes the box that reaches to the nearest grey on each side.
_GRAPH = """
<ir_version: 10, opset_import: ["" : 21]>
rectangles (uint8[1, height, width, 3] images) => (float[1, n, 4] boxes, float[1, n] scores)
<float grey = {128}, float faint = {20}, float one = {1}, float sure = {0.9}, float far = {9999},
 int64[1] channel = {1}, int64 across = {3}, int64 down = {2}, int64[3] rows = {1, 4, -1},
 int64[2] flat = {1, -1}>
{
    planes = Transpose <perm = [0, 3, 1, 2]> (images)
    values = Cast <to = 1> (planes)
    signed = Sub (values, grey)
    distances = Abs (signed)
    distance = ReduceMax (distances, channel)
    widened = MaxPool <kernel_shape = [5, 5], pads = [2, 2, 2, 2]> (distance)
    is_grey = Less (widened, faint)
    narrow = Cast <to = 1> (is_grey)
    ground = MaxPool <kernel_shape = [5, 5], pads = [2, 2, 2, 2]> (narrow)
    near_ground = MaxPool <kernel_shape = [7, 7], pads = [3, 3, 3, 3]> (ground)
    inside = Sub (one, near_ground)
    score = Mul (inside, sure)
    scores = Reshape (score, flat)

    thing = Sub (one, ground)
    ones = Add (thing, ground)
    xs = CumSum (ones, across)
    ys = CumSum (ones, down)
    ground_xs = Mul (ground, xs)
    ground_ys = Mul (ground, ys)
    left = MaxPool <kernel_shape = [1, 200], pads = [0, 199, 0, 0]> (ground_xs)
    top = MaxPool <kernel_shape = [200, 1], pads = [199, 0, 0, 0]> (ground_ys)
    out_of_reach = Mul (thing, far)
    before_xs = Sub (one, xs)
    before_ys = Sub (one, ys)
    ends_x = Sub (before_xs, out_of_reach)
    ends_y = Sub (before_ys, out_of_reach)
    minus_right = MaxPool <kernel_shape = [1, 200], pads = [0, 0, 0, 199]> (ends_x)
    minus_bottom = MaxPool <kernel_shape = [200, 1], pads = [0, 0, 199, 0]> (ends_y)
    minus_w = Add (minus_right, left)
    minus_h = Add (minus_bottom, top)
    w = Neg (minus_w)
    h = Neg (minus_h)
    sides = Concat <axis = 1> (left, top, w, h)
    columns = Reshape (sides, rows)
    boxes = Transpose <perm = [0, 2, 1]> (columns)
}
"""


def rectangle_detector(path, framing=None):
    """Write an ONNX detector, and return its path.

    It sees a frame at up to 160 × 120 pixels. There it finds, with a score of 0.9, each rectangle
    of 8 to 200 pixels that lies 6 or more from any other.
    """
    framing = framing or Framing(area=160 * 120)
    path.write_bytes(described(onnx.parser.parse_model(_GRAPH), framing, threshold=0.5))
    return path


def scene(size, things=()):
    """A grey frame of (width, height). Each thing is a PIL image or a colour, and its box."""
    frame = Image.new("RGB", size, GREY)
    for thing, (x, y, width, height) in things:
        filling = thing.resize((width, height)) if isinstance(thing, Image.Image) else thing
        frame.paste(filling, (x, y, x + width, y + height))
    return frame
