"""Hard synthetic pictures of an actuator with markers, drawn without the twin's camera, and a score for a tracker."""

import dataclasses
from collections import Counter

import cv2
import numpy as np

from softtwin.errors import InvalidValueError
from softtwin.hw.markers.setup import learn_tracker
from softtwin.hw.markers.tracker import MissingMarkersError

LENGTH = 0.1
RED, SKIN, WOOD = (205, 35, 35), (214, 140, 112), (168, 92, 48)
VIVID = RED, (35, 150, 70), (40, 80, 200), (235, 195, 30), (240, 120, 25), (215, 60, 160)
BODIES = (225, 222, 210), (190, 200, 205), (150, 190, 225), (70, 72, 78), (228, 190, 175)


@dataclasses.dataclass(frozen=True)
class Case:
    """What makes a set of pictures hard. A set has markers of one colour, unless `mixed`."""

    colours: tuple = VIVID
    bodies: tuple = BODIES
    mixed: bool = False
    skin: bool = False
    wood: bool = False
    cables: int = 0
    glint: float = 0.18
    """The radius of each bead's glint, over the bead's."""
    exposure: tuple = (0.85, 1.15)
    zoom: float = 1.0
    miss: float = 0.25
    """How far the clicks are from the markers' centres, in diameters."""
    bend: float = 3.0
    stretch: float = 0.0
    oval: float = 1.0
    motion: float = 0.0
    """The length of the motion blur at the tip, in diameters."""
    hidden: bool = False
    decoy: str = ""
    """Beside the hidden marker lies another bead: "fixed" is in the setup picture too, and "new" is not."""


CASES = {
    "One colour": Case(),
    "Several colours": Case(mixed=True),
    "Red on skin": Case((RED,), skin=True),
    "Red or orange before wood": Case((RED, VIVID[4]), wood=True),
    "Cables of the markers' colour": Case(cables=5),
    "Large glints": Case(glint=0.45),
    "Exposure from 0.5 to 2 times": Case(exposure=(0.5, 2.0)),
    "Black markers": Case(((28, 28, 30),), BODIES[:3]),
    "White markers": Case(((245, 245, 240),), ((70, 72, 78), (60, 110, 190), (190, 70, 60))),
    "Oval stickers": Case(oval=0.7, glint=0.0),
    "Motion blur": Case(motion=0.7),
    "Clicks a diameter off": Case(miss=1.0),
    "Bends of up to 340°": Case(bend=6.0),
    "A body that grows by 15 %": Case(stretch=0.15),
    "12 megapixels": Case(zoom=6.25),
    "One hidden": Case(hidden=True),
    "One hidden, beside a fixed look-alike": Case(hidden=True, decoy="fixed"),
    "One hidden, beside a new look-alike": Case(hidden=True, decoy="new"),
}


class Bench:
    """One actuator before one backdrop. Pixels are complex, and `photos` may supply the backdrop."""

    def __init__(self, case, seed, photos=()):
        self.case, self.random = case, np.random.default_rng(seed)
        random, self.size = self.random, (round(640 * case.zoom), round(480 * case.zoom))
        count = random.integers(4, 10)
        self.span, self.diameter = random.uniform(190, 230) * case.zoom, random.uniform(8, 14) * case.zoom
        self.base_angle = random.uniform(-np.pi, np.pi)
        self.base = complex(*self.size) / 2 - 0.1 * self.span * np.exp(1j * self.base_angle)
        self.fractions = np.linspace(0, 1, count)
        self.arcs = self.fractions + np.r_[0, random.normal(0, 0.006, count - 2), 0]
        self.offsets = random.uniform(-0.04, 0.04) + random.normal(0, 0.003, count)
        colours = random.choice(case.colours, count if case.mixed else 1)
        self.colours = colours * random.uniform(0.93, 1.03, (count, 1))
        self.body = random.choice(case.bodies)
        self.backdrop = self._backdrop(photos)

    def pose(self, bend):
        """Draw a shape. Return its centre line, its markers and its tip angle with y up."""
        along, random = np.linspace(0, 1, 101), self.random
        total, sag = random.uniform(-bend, bend), random.normal(0, 0.25 + 0.1 * bend)
        angles = self.base_angle + total * along + sag * along * (1 - along) * random.uniform(1, 2) * (1 - 0.5 * along)
        steps = np.exp(1j * (angles[1:] + angles[:-1]) / 2) * (1 + self.case.stretch * abs(total) / self.case.bend)
        line = self.base + self.span * np.r_[0, np.cumsum(steps)] / 100
        across = 1j * np.exp(1j * np.interp(self.arcs, along, angles))
        return line, np.interp(self.arcs, along, line) + self.span * self.offsets * across, -angles[-1]

    def picture(self, line, markers, hidden=None, decoys=(), is_setup=False):
        case, random, image = self.case, self.random, self.backdrop.copy()
        for decoy, colour in decoys:
            self._bead(image, decoy, colour)
        for width, shade in ((0.17, 0.8), (0.15, 0.92), (0.11, 1.0)):
            _stroke(image, line, width * self.span, shade * self.body)
        for k in range(4, 100, 8):
            across = 7j * (line[k + 1] - line[k])
            _stroke(image, [line[k] - across, line[k] + across], case.zoom, 0.85 * self.body)
        if case.skin:  # A finger holds the base, and another lies behind a marker.
            for marker in (markers[0], random.choice(markers)):
                ends = marker + self.diameter * np.exp(1j * random.uniform(0, 6.3)) * np.array([-0.3, 8])
                _stroke(image, ends, 2.6 * self.diameter, np.multiply(SKIN, random.uniform(0.7, 1.05)))
        for marker, colour, arc in zip(markers, self.colours, self.arcs, strict=True):
            self._bead(image, marker, colour, 0.0 if is_setup else case.motion * arc)
        if hidden is not None:
            ends = markers[hidden] + self.diameter * np.array([0, 4j]) * np.exp(1j * np.angle(line[-1] - line[-2]))
            _stroke(image, ends[: 1 + (hidden == len(markers) - 1)].repeat(2), 1.6 * self.diameter, SKIN)
        light = random.uniform(0.96, 1.04, 3) * (1.0 if is_setup else np.exp(random.uniform(*np.log(case.exposure))))
        image = cv2.GaussianBlur(cv2.transform(image, np.diag(light)), (0, 0), 0.7 * case.zoom**0.5)
        cv2.setRNGSeed(int(random.integers(1 << 30)))
        image = cv2.add(image, cv2.randn(np.empty(image.shape, np.int8), (0,) * 3, (3,) * 3), dtype=cv2.CV_8U)
        _, file = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), (cv2.IMWRITE_JPEG_QUALITY, 85))
        return cv2.imdecode(file, cv2.IMREAD_COLOR_RGB)

    def _backdrop(self, photos):
        case, random = self.case, self.random
        coarse = random.uniform(70, 190) + random.normal(0, 18, (5, 6, 1)) + random.normal(0, 6, (5, 6, 3))
        image = cv2.resize(coarse.clip(0, 255).astype(np.uint8), (640, 480), interpolation=cv2.INTER_CUBIC)
        if case.wood:
            grain = cv2.resize(random.normal(1, 0.16, (120, 14)), (640, 480), interpolation=cv2.INTER_CUBIC)
            image = (grain[..., None] * WOOD).clip(0, 255).astype(np.uint8)
        elif len(photos):
            photo = photos[random.integers(len(photos))]
            width = int(min(photo.shape[1], photo.shape[0] * 4 / 3) * random.uniform(0.6, 1))
            top, left = (
                random.integers(extent + 1) for extent in np.subtract(photo.shape[:2], (width * 3 // 4, width))
            )
            image = cv2.resize(
                photo[top : top + width * 3 // 4, left : left + width], (640, 480), interpolation=cv2.INTER_AREA
            )
        else:
            for start in random.uniform(0, 640, 25) + 1j * random.uniform(0, 480, 25):
                ends = start, start + complex(*random.normal(0, 30, 2))
                _stroke(image, ends, random.uniform(3, 40), random.uniform(20, 230) + random.normal(0, 25, 3))
        for _ in range(case.cables):
            knots = random.uniform(0, 640, 4) + 1j * random.uniform(0, 480, 4)
            cable = np.polyval(np.polyfit(range(4), knots, 3), np.linspace(0, 3, 80))
            _stroke(image, cable, random.uniform(0.25, 1) * self.diameter, self.colours[0])
        return cv2.resize(image, self.size)

    def _bead(self, image, centre, colour, motion=0.0):
        """Draw a shaded ball with a glint and a shadow, smeared over `motion` diameters."""
        radius, reach = self.diameter / 2, int(1.5 * self.diameter)
        left, top = max(int(centre.real) - reach, 0), max(int(centre.imag) - reach, 0)
        patch = image[top : max(top + 2 * reach, 0), left : left + 2 * reach]
        grid = (left + np.arange(patch.shape[1]) + 1j * (top + np.arange(len(patch)))[:, None] - centre)[
            ..., None
        ] / radius
        grid = (grid.real + 1j * grid.imag / self.case.oval) / self.case.oval**0.5 * self.case.oval**0.75
        layers = []
        for shift in np.linspace(-motion, motion, 7 if motion else 1):
            at = grid - shift * np.exp(1j * np.angle(1j * (centre - self.base)))
            ball = np.multiply(colour, 1.08 - 0.25 * abs(at + 0.3 + 0.3j) ** 2)
            ball += (255 - ball) * np.exp(-((abs(at + 0.25 + 0.3j) / max(self.case.glint, 1e-3)) ** 4))
            shaded = patch * (1 - 0.3 * np.clip(2.5 * (1.15 - abs(at - 0.35 - 0.35j)), 0, 1))
            layers.append(shaded + np.clip(0.5 + radius * (1 - abs(at)), 0, 1) * (ball - shaded))
        patch[:] = np.mean(layers, axis=0).clip(0, 255)


def _stroke(image, points, width, colour):
    line = np.rint(16 * pairs(points)).astype(np.int32)
    cv2.polylines(image, [line], False, np.clip(colour, 0, 255).tolist(), max(round(width), 1), cv2.LINE_AA, 4)


def pairs(points):
    return np.column_stack([np.real(points), np.imag(points)])


def trials(case, seed, count, photos=()):
    """Return a bench, its setup picture, its clicks, and `count` trials: a picture, its markers, and the hidden one."""
    bench = Bench(case, seed, photos)
    random, (rest, placed, _) = bench.random, bench.pose(0.6)
    shots, fixed = [], []
    for _ in range(count):
        line, markers, _ = bench.pose(case.bend)
        hidden, decoys = random.integers(len(markers)) if case.hidden else None, []
        while case.decoy and not decoys:  # It is 1.5 to 5 diameters from the hidden marker, and beside the body.
            place = markers[hidden] + bench.diameter * random.uniform(1.5, 5) * np.exp(1j * random.uniform(0, 6.3))
            if abs(place - line).min() > 0.085 * bench.span + bench.diameter / 2:
                decoys = [(place, bench.colours[hidden])]
        fixed += decoys * (case.decoy == "fixed")
        shots.append((line, markers, hidden, decoys))
    clicks = placed + case.miss * bench.diameter * np.exp(1j * random.uniform(0, 6.3, len(placed)))
    setup = bench.picture(rest, placed, None, fixed, is_setup=True)
    pictures = (
        (bench.picture(line, markers, hidden, fixed or decoys), markers, hidden)
        for line, markers, hidden, decoys in shots
    )
    return bench, setup, pairs(clicks), pictures


def outcome(tracker, image, markers, diameter, hidden=None):
    """Return "right", "incomplete" (a visible marker is NaN), "refused", or "wrong" (one is half a diameter off)."""
    try:
        errors = abs(tracker.measure(image).pixels @ (1, 1j) - markers)
    except MissingMarkersError:
        return "refused"
    if (errors > diameter / 2).any():
        return "wrong"
    return "incomplete" if set(np.flatnonzero(np.isnan(errors))) - {hidden} else "right"


def score(case, seeds, count, photos=()):
    """Learn a tracker for each seed, and count the outcomes of `count` pictures each."""
    outcomes = Counter()
    for seed in seeds:
        bench, setup, clicks, pictures = trials(case, seed, count, photos)
        try:
            tracker = learn_tracker(setup, clicks, LENGTH, bench.fractions)
        except InvalidValueError:
            outcomes["not learned"] += count
            continue
        outcomes.update(outcome(tracker, image, markers, bench.diameter, hidden) for image, markers, hidden in pictures)
    return outcomes
