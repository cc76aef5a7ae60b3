"""Draw the README's picture from a default fit. It needs `pip install matplotlib scikit-image`.

The camera is simulated: its frames are one photograph with sway, flicker and noise, and the coin
is pasted in. Both pictures are samples of scikit-image: "coffee" (Rachel Michetti, CC0) and "coins"
(Brooklyn Museum, no known copyright restrictions).
"""

import tempfile
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from skimage import data

import hod_edge
from hod_edge.detector.drawing import draw
from hod_edge.frames.pixels import as_pixels

TABLE = Image.fromarray(data.coffee())
DUSK = (0.68, 0.6, 0.52)  # gains of red, green and blue


def frame(
    scene: Image.Image, rng: np.random.Generator, light: tuple[float, ...] = (1, 1, 1)
) -> np.ndarray:
    left, top = 10 + rng.normal(0, 2, 2).clip(-10, 10)
    view = np.asarray(scene.resize((480, 320), box=(left, top, left + 570, top + 380)))
    values = view * np.multiply(light, rng.uniform(0.97, 1.03)) + rng.normal(0, 2, view.shape)
    return values.clip(0, 255).astype(np.uint8)


def with_coin(scene: Image.Image) -> Image.Image:
    coin = Image.fromarray(data.coins()).crop((304, 14, 366, 74)).resize((46, 40))
    outline = Image.new("L", coin.size)
    ImageDraw.Draw(outline).ellipse((2, 2, 43, 37), fill=255)
    changed = scene.copy()
    silver = ImageOps.colorize(coin, "#201408", "#fff4e0")
    changed.paste(silver, (482, 104), outline.filter(ImageFilter.GaussianBlur(0.7)))
    return changed


def fitted(folder: Path) -> hod_edge.Detector:
    rng = np.random.default_rng(0)
    (folder / "frames").mkdir()
    for number in range(100):
        Image.fromarray(frame(TABLE, rng)).save(folder / "frames" / f"{number}.bmp")
    return hod_edge.fit(folder / "frames", output=folder / "table.hod")


def picture(detector: hod_edge.Detector) -> Image.Image:
    rng = np.random.default_rng(1)
    dusk, coin = frame(TABLE, rng, DUSK), frame(with_coin(TABLE), rng)
    grey = as_pixels(Image.fromarray(coin).convert("L"))  # so that the heat stands out
    figure = Figure(figsize=(10.8, 2.7), dpi=115, layout="constrained")
    left, middle, right = figure.subplots(1, 3, gridspec_kw={"wspace": 0.04})
    for axes, title, image in ((left, "Dimmed light", dusk), (middle, "A coin, pasted in", coin)):
        verdict = detector.predict(image)
        said, colour = ("flagged", "#c4320a") if verdict.is_ood else ("familiar", "#067647")
        axes.imshow(image)
        axes.set_title(title, loc="left")
        axes.set_title(said, loc="right", color=colour, weight="bold")
    right.imshow(draw(grey, verdict, detector.model.preprocessing))
    right.set_title("Its heat map and box", loc="left")
    for axes in figure.axes:
        axes.set_axis_off()
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = Image.fromarray(np.asarray(canvas.buffer_rgba())[..., :3])
    return pixels.quantize(256, kmeans=100)  # a third of the bytes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        picture(fitted(Path(scratch))).save("demo.png", optimize=True)
