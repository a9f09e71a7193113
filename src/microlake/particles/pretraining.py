"""Train the starter model on simulated data only: `python -m microlake.particles.pretraining`."""

import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer
from rich.progress import Progress

from microlake.particles.crops import Image
from microlake.particles.model import DerivedSettings, ParticleModel
from microlake.particles.recipe import STARTER_DIRECTORY, ParticleRecipe
from microlake.particles.tracking import locator
from microlake.particles.training.samples import (
    Batch,
    Samples,
    generate_simulated_samples,
    stack_samples,
)
from microlake.simulate.recordings import Frame, Recording
from microlake.simulate.scenes import sample_log_uniform

type SampleGenerator = Callable[[np.random.Generator], Samples]

_LEARNING_RATE = 0.003
_STILL_FRACTION = 0.3
# Rendering is slower than a step on a GPU, so each batch is used for several steps.
_USE_COUNT = 4
_BATCHES_PER_JOB, _REPLAY_BATCH_COUNT = 4, 256
# A static grain is the particle only if the video has no better candidate.
_STATIC_PROBABILITY = 0.35


def pretrain_starter(
    output_directory: Annotated[Path, typer.Option("--folder")] = STARTER_DIRECTORY,
    steps: int = 16_000,
    bfloat16: bool = True,
    batch_size: int = 32,
    seed: int = 0,
) -> None:
    """Train the U-Net and the locator into --folder. bfloat16 is faster only if the CPU has it."""
    # Each worker process imports this module, and must not load TensorFlow.
    import keras

    from microlake.particles.training.fitting import fit_network
    from microlake.particles.training.network import build_locator, build_network, use_dtype_policy
    from microlake.particles.training.onnx_export import export_graph

    def train_graph(network: keras.Model, generator: SampleGenerator, batch_size: int) -> bytes:
        batches = _generate_batches(generator, batch_size, seed)
        with closing(batches), Progress() as bar:
            update = partial(bar.update, bar.add_task("Training", total=1))
            fit_network(
                network, batches, steps, _LEARNING_RATE, lambda fraction: update(completed=fraction)
            )
        return export_graph(network)

    recipe = ParticleRecipe(steps=steps, batch_size=batch_size, seed=seed)
    generator = partial(generate_simulated_samples, recipe.input_px, _STILL_FRACTION)
    with use_dtype_policy("mixed_bfloat16" if bfloat16 else "float32"):
        graph = train_graph(build_network(recipe), generator, batch_size)
        ParticleModel(recipe, DerivedSettings(), graph).save(output_directory)
        locator_batch_size = max(batch_size // 4, 1)
        graph = train_graph(build_locator(seed), _generate_locator_samples, locator_batch_size)
    (output_directory / locator.LOCATOR_FILE).write_bytes(graph)


def _generate_batches(generator: SampleGenerator, batch_size: int, seed: int) -> Generator[Batch]:
    """Yield each batch about _USE_COUNT times, in an order that depends only on `seed`."""
    rng, replay = np.random.default_rng(seed), deque[Batch](maxlen=_REPLAY_BATCH_COUNT)
    worker_count, context = cv2.getNumberOfCPUs(), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(worker_count, context) as pool:
        jobs = (pool.submit(_run_job, generator, batch_size, (seed, index)) for index in count())
        pending = deque(islice(jobs, 2 * worker_count))
        for job in jobs:
            pending.append(job)
            for batch in pending.popleft().result():
                replay.append(batch)
                yield batch
                for index in rng.integers(len(replay), size=_USE_COUNT - 1):
                    yield replay[index]


def _run_job(generator: SampleGenerator, batch_size: int, seed: tuple[int, int]) -> list[Batch]:
    cv2.setNumThreads(1)
    samples = list(islice(generator(np.random.default_rng(seed)), _BATCHES_PER_JOB * batch_size))
    # Interleaved, so that the crops of one scene are in different batches.
    groups = (samples[index::_BATCHES_PER_JOB] for index in range(_BATCHES_PER_JOB))
    return [stack_samples(group, np.float16) for group in groups]


def _generate_locator_samples(rng: np.random.Generator) -> Samples:
    """Yield frames of simulated recordings, with their backgrounds."""
    while True:
        side = int(rng.choice([128, 224, 320, 448], p=[0.08, 0.42, 0.35, 0.15]))
        recording = Recording(rng, side, max(side * sample_log_uniform(rng, 0.04, 0.6), 10))
        # A single frame is its own background, so everything in it is static.
        frame_count = 1 if rng.random() < 0.15 else locator.BACKGROUND_FRAME_COUNT
        frames = [recording.render_frame(time) for time in np.linspace(0, 1, frame_count).tolist()]
        features = [locator.compute_features(frame.image) for frame in frames]
        background = locator.Background.from_features(features)
        for frame, frame_features in zip(frames, features, strict=True):
            yield background.build_input(frame_features), *_build_targets(frame, frame_count == 1)


def _build_targets(frame: Frame, is_all_static: bool) -> tuple[Image, Image]:
    """Return the centre probability and encoded diameter (2, cells, cells), and their weights."""
    cell_count, scale = locator.INPUT_PX // locator.STRIDE_PX, locator.INPUT_PX / len(frame.image)
    targets = np.zeros((2, cell_count, cell_count), np.float32)
    weights = np.stack([targets[0] + 20, targets[1]])
    axis = (np.arange(cell_count) + 0.5) * locator.STRIDE_PX
    for (x, y, diameter_px, _), is_static in frame.particles:
        sigma = max(diameter_px * scale / 7, 2.6)
        squared_distance = (axis - x * scale) ** 2 + (axis[:, None] - y * scale) ** 2
        peak = np.exp(-squared_distance / (2 * sigma**2))
        probability = _STATIC_PROBABILITY if is_static or is_all_static else 1
        targets[0] = np.maximum(targets[0], probability * np.minimum(1.4 * peak, 1))
        # Every grain has about the same total weight, regardless of its area.
        is_near = peak > 0.3
        weights[0][peak > 0.01] = max(20 * (6 / sigma) ** 1.5, 4)
        targets[1][is_near] = locator.encode_diameter(diameter_px * scale)
        weights[1][is_near] = 3000 * peak[is_near] / max(peak[is_near].sum(), 1)
    return targets, weights


if __name__ == "__main__":
    os.environ["KERAS_BACKEND"] = "tensorflow"
    typer.run(pretrain_starter)
