"""Time the default phase classifier against a pixel forest, and on a 20-megapixel field.

    python benchmarks/phase_speed.py DATA

DATA contains the directories bainite and superalloy. Their models decide by regions and by the
perceptron, and both are timed on bainite's 1600 x 1200 fields. Needs Linux.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer
from phase_accuracy import read_study

from microlake.arrays import UNLABELLED
from microlake.microstructure.fields import classify_field
from microlake.microstructure.model import load_model
from microlake.microstructure.recipe import PhaseRecipe
from microlake.microstructure.training import train_model

FOREST_PIXELS_PER_FIELD = 10_000
LARGE_SHAPE = (3900, 5200)


def fit_pixel_forest(examples):
    """Fit ilastik's method to `examples`, and return a function from a field to its phase map."""
    from skimage.feature import multiscale_basic_features
    from sklearn.ensemble import RandomForestClassifier

    def extract_features(image):
        return multiscale_basic_features(image, sigma_min=1, sigma_max=16).reshape(image.size, -1)

    rng, rows, labels = np.random.default_rng(0), [], []
    for example in examples:
        indices = rng.choice(np.flatnonzero(example.mask != UNLABELLED), FOREST_PIXELS_PER_FIELD)
        rows.append(extract_features(example.image)[indices])
        labels.append(example.mask.ravel()[indices])
    forest = RandomForestClassifier(50, n_jobs=-1, random_state=0)
    forest.fit(np.vstack(rows), np.concatenate(labels))
    return lambda field: forest.predict(extract_features(field.image))


def time_calls(function, items):
    """Return the median wall and CPU time of `function` over `items`, in seconds."""
    times = []
    for item in items:
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        function(item)
        times.append((time.perf_counter() - wall_s, time.process_time() - cpu_s))
    return np.median(times, axis=0)


def time_large_field(directory, image):
    """Return the times and the peak memory in GB. Call this in a new process."""
    model = load_model(directory)
    classify_field(image[:256, :256], model)
    padding = [(0, length) for length in np.subtract(LARGE_SHAPE, image.shape)]
    times = time_calls(lambda x: classify_field(x, model), [np.pad(image, padding, "symmetric")])
    # getrusage would report the peak of the parent process.
    peak_kb = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return times, int(peak_kb) / 1e6


def time_model(model, fields, baseline):
    def classify_example(field):
        return classify_field(field.image, model, field.excluded)

    classify_example(fields[0])
    times = time_calls(classify_example, fields)
    decoder = "Perceptron" if model.classifier.network else "Regions"
    print(f"{decoder}: {times.round(2)} s a field (wall, CPU)")
    print(f"  {(baseline / times).round(1)} times faster than the pixel forest")
    with TemporaryDirectory() as directory, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        model.save(directory)
        large_s, peak_gb = pool.submit(time_large_field, directory, fields[0].image).result()
    time_ratio = large_s / np.prod(LARGE_SHAPE) / (times / fields[0].image.size)
    print(f"  20 megapixels: {large_s.round(1)} s, {time_ratio.round(2)} of that time per pixel")
    print(f"  peak memory {peak_gb:.2f} GB")


def main(data: Path):
    studies = [read_study(data / name / "study") for name in ("bainite", "superalloy")]
    labelled = [[field for field in fields if field.mask is not None] for fields, _ in studies]
    unlabelled = [field for field in studies[0][0] if field.mask is None]
    baseline = time_calls(fit_pixel_forest(labelled[0]), unlabelled)
    print(f"Pixel forest: {baseline.round(2)} s a field (wall, CPU)")
    for examples, (_, phases) in zip(labelled, studies, strict=True):
        time_model(train_model(examples, phases, PhaseRecipe())[0], unlabelled, baseline)


if __name__ == "__main__":
    typer.run(main)
