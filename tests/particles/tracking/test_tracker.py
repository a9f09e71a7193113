import subprocess
import sys
import weakref
from dataclasses import replace

import cv2
import numpy as np
import pytest

from microlake.arrays import ArrayVideo
from microlake.particles.curves import classify_frames
from microlake.particles.outlines import compute_equivalent_diameter
from microlake.particles.prompts import Prompt
from microlake.particles.tracking import Track, track_particle
from microlake.particles.tracking.checks import check_track
from microlake.simulate.videos import simulate_video


def track_frames(frames, model, excluded=None, prompts=()):
    return track_particle(ArrayVideo(frames), model, excluded, prompts).outlines


def compute_diameters(outlines):
    return np.array(
        [compute_equivalent_diameter(item.area_px) if item else np.nan for item in outlines]
    )


def compute_curve(frames, model):
    outlines = track_frames(frames, model)
    confidence = np.array([outline.confidence if outline else 0 for outline in outlines])
    time, is_manual = np.arange(len(outlines)), np.zeros(len(outlines), bool)
    return classify_frames(
        time, compute_diameters(outlines), confidence, is_manual, is_complete=True
    )


@pytest.mark.parametrize("seed", range(3))
def test_simulated_dissolution_is_tracked_from_appearance_to_end(starter, seed):
    true_px = np.concatenate([np.zeros(11), 70 * np.sqrt(np.linspace(1, 0, 50)), np.zeros(12)])
    curve = compute_curve(
        (image for image, _ in simulate_video(true_px, (200, 260), seed)), starter
    )
    assert "measured" not in curve.status[true_px == 0]
    assert (curve.status[0], curve.status[-1]) == ("missing", "dissolved")
    assert np.mean(abs(curve.diameter_px[true_px > 28] / true_px[true_px > 28] - 1)) < 0.02


@pytest.mark.parametrize(
    ("background", "foreground", "noise"), [(0, 255, 0), (255, 0, 0), (130, 90, 8)]
)
def test_disc_is_tracked_in_a_narrow_frame(starter, disc_image, background, foreground, noise):
    true_px = np.array([48, 42, 36, 30, 24, 18, 12, 0, 0, 0])
    frames = [
        disc_image((80, 65), [(32, 40, diameter_px)], background, foreground, noise, index)
        for index, diameter_px in enumerate(true_px)
    ]
    curve = compute_curve(frames, starter)
    assert curve.diameter_px[:7] == pytest.approx(true_px[:7], abs=0.8)
    assert list(curve.status[[0, 6, 9]]) == ["measured", "measured", "dissolved"]


@pytest.mark.parametrize("noise", [0, 20])
def test_empty_video_has_no_outlines(starter, disc_image, noise):
    frames = [disc_image((100, 140), [], noise=noise, seed=index) for index in range(10)]
    assert track_frames(frames, starter) == [None] * 10


def test_track_continues_across_a_stage_move_a_gain_change_and_a_corrupt_frame(starter, disc_image):
    true_px = np.linspace(60, 30, 21)
    before = [
        disc_image((200, 300), [(60, 60, diameter_px), (150, 160, 14)])
        for diameter_px in true_px[:10]
    ]
    after = [
        disc_image(
            (200, 300), [(230, 120, diameter_px), (60, 60, 14)], background=20, foreground=50
        )
        for diameter_px in true_px[11:]
    ]
    true_px[10] = np.nan
    diameters_px = compute_diameters(track_frames([*before, None, *after], starter))
    assert diameters_px == pytest.approx(true_px, abs=0.8, nan_ok=True)


def test_small_static_distractor_is_not_measured(starter, disc_image):
    true_px = np.concatenate([np.zeros(3), 60 * np.sqrt(np.linspace(1, 0, 30)), np.zeros(20)])
    frames = [
        disc_image((150, 220), [(70, 70, diameter_px), (180, 110, 12)], seed=index)
        for index, diameter_px in enumerate(true_px)
    ]
    curve = compute_curve(frames, starter)
    assert "measured" not in curve.status[true_px == 0]
    assert curve.status[-1] == "dissolved"
    assert curve.diameter_px[true_px > 15] == pytest.approx(true_px[true_px > 15], abs=0.7)


def test_area_is_invariant_to_gain_bit_depth_and_memory_layout(starter):
    image, _ = next(simulate_video(np.array([60.0]), (150, 210), seed=4))
    variants = [
        image,
        image / np.float32(255),
        image / np.float32(4095),
        np.repeat(image, 2, 1)[:, ::2],
    ]
    areas = [track_frames([variant], starter)[0].area_px for variant in variants]
    assert areas == pytest.approx([areas[0]] * 4, rel=1e-3)


def test_excluded_area_hides_a_distractor_and_flags_a_truncated_particle(starter, disc_image):
    image = disc_image((150, 260), [(60, 70, 70), (190, 70, 40)])
    excluded = np.zeros(image.shape, bool)
    excluded[:, :120] = True
    (complete,) = track_frames([image], starter, excluded)
    assert (round(complete.centre_x_px), complete.touches_border) == (190, False)
    excluded[:, 205:] = True
    frames = [disc_image((150, 260), [(x, 70, 40)]) for x in range(160, 195, 5)]
    truncated = track_frames(frames, starter, excluded)[-1]
    assert truncated.touches_border
    assert truncated.confidence <= 0.5


def test_only_keyframes_are_held_in_memory(starter, disc_image):
    references, live_counts = [], []

    class RenderedVideo:
        frame_count, height, width = 200, 64, 80

        def read_frames(self, indices):
            for index in indices:
                image = disc_image((64, 80), [(40, 30, 30 * (index < 20))])
                references.append(weakref.ref(image))
                live_counts.append(sum(reference() is not None for reference in references))
                yield index, image

        def iter_frames(self):
            return (image for _, image in self.read_frames(range(self.frame_count)))

    assert len(track_particle(RenderedVideo(), starter).outlines) == 200
    assert max(live_counts) < 60
    assert live_counts[-1] < 5


def test_tracking_loads_neither_tensorflow_nor_ndimage():
    script = (
        "import sys, numpy; from microlake.particles import curves, model, recipe, stills;"
        "from microlake.particles.tracking import track_particle;"
        "from microlake.arrays import ArrayVideo; video = ArrayVideo([numpy.eye(40, dtype='u1')]);"
        "track_particle(video, model.load_model(recipe.STARTER_DIRECTORY));"
        "print({'tensorflow', 'keras', 'onnxruntime', 'scipy.ndimage'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.strip() == "{'onnxruntime'}"


def test_fast_decrease_after_a_long_plateau_is_measured(starter, disc_image):
    true_px = np.concatenate([np.full(60, 60), np.linspace(60, 0, 11), np.zeros(4)])
    frames = [
        disc_image((90, 120), [(55, 45, diameter_px)], seed=index)
        for index, diameter_px in enumerate(true_px)
    ]
    curve = compute_curve(frames, starter)
    assert set(curve.status[true_px > 10]) == {"measured"}
    assert curve.smooth_px[true_px > 10] == pytest.approx(true_px[true_px > 10], abs=1)
    assert curve.status[-1] == "dissolved"


def render_pair(disc_image, first_px, second_px):
    pairs = enumerate(zip(first_px, second_px, strict=True))
    circles = [
        [(60 + index / 2, 70, first), (200, 60 + index / 2, second)]
        for index, (first, second) in pairs
    ]
    return ArrayVideo(
        disc_image((150, 270), item, seed=index) for index, item in enumerate(circles)
    )


SHRINKING_PX = 56 * np.sqrt(np.linspace(1, -0.25, 40).clip(0))


def test_larger_object_of_constant_size_is_not_selected(starter, disc_image):
    track = track_particle(render_pair(disc_image, SHRINKING_PX, np.full(40, 75)), starter)
    is_visible = SHRINKING_PX > 12
    assert compute_diameters(track.outlines)[is_visible] == pytest.approx(
        SHRINKING_PX[is_visible], abs=1
    )
    assert track.outlines[-4:] == [None] * 4
    assert not track.runner_up


def test_two_dissolving_particles_give_a_runner_up(starter, disc_image):
    track = track_particle(render_pair(disc_image, SHRINKING_PX, 0.95 * SHRINKING_PX), starter)
    assert abs(track.runner_up[5].centre_x_px - track.outlines[5].centre_x_px) > 100
    assert "Mark the right one with a point" in check_track(track, [])[0]


@pytest.mark.parametrize("diameter_px", [None, 35])
def test_prompt_selects_its_object_in_every_frame(starter, disc_image, diameter_px):
    second_px = 0.8 * SHRINKING_PX
    video = render_pair(disc_image, np.linspace(70, 30, 40), second_px)
    track = track_particle(video, starter, prompts=[Prompt(13, 203, 64, diameter_px)])
    assert compute_diameters(track.outlines)[second_px > 12] == pytest.approx(
        second_px[second_px > 12], abs=1
    )
    assert track.outlines[-4:] == [None] * 4
    assert not track.runner_up


def test_point_prompt_selects_a_static_object(starter, disc_image):
    circles = [
        [(60 + index, 70, diameter_px), (200, 70, 40)]
        for index, diameter_px in enumerate(SHRINKING_PX)
    ]
    frames = [disc_image((150, 270), item, seed=index) for index, item in enumerate(circles)]
    outlines = track_frames(frames, starter, prompts=[Prompt(30, 195, 75)])
    assert compute_diameters(outlines) == pytest.approx(np.full(40, 40), abs=1)


def test_defocused_frames_are_not_measured(starter, disc_image):
    true_px = np.linspace(70, 40, 30)
    frames = [disc_image((130, 160), [(80, 60, diameter_px)], noise=0) for diameter_px in true_px]
    frames[10:18] = [cv2.GaussianBlur(image, (0, 0), 3.5) for image in frames[10:18]]
    is_measured = compute_curve(frames, starter).status == "measured"
    assert np.flatnonzero(~is_measured).tolist() == list(range(10, 18))


def test_track_continues_across_a_zoom(starter, disc_image):
    true_px = np.linspace(50, 20, 40) * np.repeat([1, 2], 20)
    frames = [
        disc_image((160, 240), [(70 + 90 * (index >= 20), 80, diameter_px)], seed=index)
        for index, diameter_px in enumerate(true_px)
    ]
    assert compute_diameters(track_frames(frames, starter)) == pytest.approx(true_px, abs=1)


def test_point_on_the_background_is_flagged(starter, disc_image):
    video = render_pair(disc_image, SHRINKING_PX, np.zeros(40))
    for point, expected_count in ((Prompt(5, 64, 72), 0), (Prompt(5, 220, 120), 1)):
        track = track_particle(video, starter, prompts=[point])
        flags = check_track(track, [point])
        assert sum("at the point in frame 5" in flag for flag in flags) == expected_count


def test_unclear_edges_are_flagged_unless_the_video_has_outlines(starter, disc_image):
    clear = track_particle(render_pair(disc_image, SHRINKING_PX, np.zeros(40)), starter)
    unclear = Track([item and replace(item, confidence=0.85) for item in clear.outlines])
    assert check_track(clear, []) == check_track(unclear, [Prompt(0, 60, 70, 56)]) == []
    assert "median confidence 0.85" in check_track(unclear, [])[0]
