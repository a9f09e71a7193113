import random
from dataclasses import replace

import numpy as np
import pytest

from microlake.arrays import ArrayVideo
from microlake.errors import UsageError
from microlake.evaluation import Example
from microlake.particles.model import load_model
from microlake.particles.recipe import CANDIDATES, ParticleRecipe
from microlake.particles.training.scoring import score_model
from microlake.particles.training.trainer import evaluate_recipe, train_model
from microlake.simulate.stills import simulate_particles

METRICS = {"dice", "iou", "precision", "recall", "diameter_error", "frames_per_s"}


@pytest.fixture(scope="module")
def frames(disc_image, disc_mask):
    """Frames of three videos, labelled with a margin of 3 px that the starter does not predict."""

    def build_example(video, frame):
        x, diameter_px = 40 + 10 * video, 44 - 8 * frame
        image = disc_image((90, 120), [(x, 45, diameter_px)], seed=frame)
        mask = disc_mask((90, 120), [(x, 45, diameter_px + 6)])
        return Example(f"{video}.avi", f"{video}.avi", image, mask, frame)

    return [build_example(video, frame) for video in range(3) for frame in range(3)]


def test_fine_tuning_learns_the_margin_of_the_labels(frames, starter, tmp_path):
    fractions = []
    model, evaluation = train_model(
        frames, ParticleRecipe(steps=50, batch_size=8), fractions.append
    )
    assert evaluation.predictions.keys() == {("0.avi", 0), ("0.avi", 1), ("0.avi", 2)}
    assert evaluation.metrics.keys() == METRICS | {"starter/dice", "starter/diameter_error"}
    assert [image.shape for image in evaluation.images.values()] == [(480, 640, 3)] * 3
    assert (fractions, fractions[-1]) == (sorted(fractions), 1)
    model.save(tmp_path)
    before = score_model(starter, frames, "").metrics
    after = score_model(load_model(tmp_path), frames, "").metrics
    assert after["diameter_error"] < before["diameter_error"] / 2


def test_starter_is_kept_if_fine_tuning_scores_worse(disc_image, disc_mask, starter):
    examples, circles = [], [(40 + frame, 45, 44 - 2 * frame) for frame in range(12)]
    for name, margin_px in (("0.avi", 0), ("1.avi", 10)):
        video = ArrayVideo(
            disc_image((90, 120), [circle], seed=frame) for frame, circle in enumerate(circles)
        )
        for frame, image in video.read_frames([0, 4, 8]):
            x, y, diameter_px = circles[frame]
            mask = disc_mask((90, 120), [(x, y, diameter_px + margin_px)])
            examples.append(Example(name, name, image, mask, frame, video=video))
    model, evaluation = train_model(examples, ParticleRecipe(steps=40, batch_size=8))
    assert model.graph == starter.graph
    assert "the starter's weights were kept" in evaluation.protocol
    assert evaluation.metrics["diameter_error"] < 0.02


def test_training_on_one_still_succeeds_and_does_not_reseed_the_global_generators():
    def get_numpy_state():
        _, key, *rest = np.random.get_state()  # noqa: NPY002
        return key.tobytes(), rest

    image, labels = simulate_particles((100, 150), seed=0, max_count=8, diameter_px=24)
    example = Example("a.png", "a.png", image, (labels > 0).view(np.uint8))
    expected_state, generator = get_numpy_state(), random.Random()
    generator.setstate(random.getstate())
    # Libraries' threads draw from `random` too, so its sequence may advance, but must not change.
    expected_values = {generator.getrandbits(32) for _ in range(100_000)}
    model, evaluation = train_model([example], ParticleRecipe(steps=2, batch_size=2))
    assert get_numpy_state() == expected_state
    assert {random.getrandbits(32) for _ in range(3)} <= expected_values
    assert "optimistic" in evaluation.protocol
    assert evaluation.score > 0.9
    assert model.derived.diameters_px[1] == pytest.approx(24, rel=0.3)


def test_single_object_model_identifies_the_object_by_its_context(disc_image, disc_mask):
    def build_example(index):
        target, distractor = [(x, 32, 20 + index % 5) for x in np.roll([36, 108], index)]
        image = disc_image((64, 144), [target, distractor], seed=index)
        marker = disc_image((64, 144), [(target[0], 52, 7)], background=0, foreground=40, noise=0)
        return Example(str(index), str(index), image - marker, disc_mask((64, 144), [target]))

    examples = [build_example(index) for index in range(30)]
    assert evaluate_recipe(examples, ParticleRecipe(steps=80, batch_size=8)).score > 0.9


@pytest.mark.parametrize("schedule", [{"steps": 100}, {"epochs": 120}])
def test_paper_network_learns_from_scratch(frames, schedule):
    recipe = ParticleRecipe(method="atunet", depth=2, width=8, input_px=32, **schedule)
    assert evaluate_recipe(frames, recipe).score > 0.8


def test_classical_method_learns_the_particle_polarity(frames, tmp_path):
    inverted = [replace(example, image=255 - example.image) for example in frames]
    for examples, is_dark in ((frames, False), (inverted, True)):
        model, evaluation = train_model(examples, CANDIDATES["threshold"])
        model.save(tmp_path)
        assert load_model(tmp_path).derived.dark == is_dark
        assert evaluation.metrics["precision"] > 0.99


@pytest.mark.parametrize("method", ["threshold", "active_contour", "felzenszwalb"])
def test_classical_method_segments_a_frame_with_uneven_illumination(disc_image, disc_mask, method):
    circles, ramp = [(40, 45, 26)], np.linspace(0, 150, 120).astype(np.uint8)
    image = disc_image((90, 120), circles, background=20, foreground=70) + ramp
    examples = [Example(name, name, image, disc_mask((90, 120), circles), 0) for name in "ab"]
    assert evaluate_recipe(examples, CANDIDATES[method]).score > 0.85


def test_labels_without_a_particle_are_rejected(frames):
    with pytest.raises(UsageError, match="None of the 9 labels marks a particle"):
        train_model(
            [replace(example, mask=0 * example.mask) for example in frames], ParticleRecipe()
        )
