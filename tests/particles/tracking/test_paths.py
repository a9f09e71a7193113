import numpy as np
import pytest

from microlake.particles.tracking.candidates import Candidate
from microlake.particles.tracking.paths import select_path

MOTION_PX = 20


def build_particle_path(frame_count):
    diameters_px = np.linspace(60, 10, frame_count)
    return {
        frame: Candidate(100 + 3 * frame, 100, diameter_px, 0.6)
        for frame, diameter_px in enumerate(diameters_px)
    }


@pytest.mark.parametrize("seed", range(20))
def test_path_is_robust_to_dropouts_and_stronger_false_candidates(seed):
    rng, particle = np.random.default_rng(seed), build_particle_path(40)
    detected = {frame: candidate for frame, candidate in particle.items() if rng.random() < 0.8}
    candidates = {
        frame: [Candidate(*rng.uniform((0, 250, 8, 0.05), (900, 900, 120, 0.9))) for _ in range(2)]
        for frame in particle
    }
    for frame, candidate in detected.items():
        candidates[frame].append(candidate)
    path, _ = select_path(candidates, {}, MOTION_PX)
    assert (
        sum(path.get(frame) == candidate for frame, candidate in detected.items())
        >= len(detected) - 1
    )


def test_path_does_not_switch_to_a_neighbour_after_dissolution():
    particle, distractor = build_particle_path(25), Candidate(200, 110, 11, 0.5)
    candidates = {frame: [distractor, *filter(None, [particle.get(frame)])] for frame in range(48)}
    assert select_path(candidates, {}, MOTION_PX) == (particle, {})


def test_prompts_on_two_objects_give_a_runner_up():
    first = build_particle_path(30)
    second = {frame: candidate._replace(y=400) for frame, candidate in first.items()}
    candidates = {frame: [first[frame], second[frame]] for frame in first}
    assert select_path(candidates, {3: second[3]}, MOTION_PX) == (second, {})
    _, runner_up = select_path(candidates, {3: second[3], 20: first[20]}, MOTION_PX)
    assert runner_up


def test_no_candidates_give_an_empty_path():
    assert select_path({0: [], 5: []}, {}, MOTION_PX) == ({}, {})


def test_long_distractor_does_not_replace_a_briefly_visible_prompted_object():
    distractor, prompted = build_particle_path(48), Candidate(400, 400, 40, 1)
    candidates = {
        frame: [candidate, *[prompted] * (frame in (20, 21))]
        for frame, candidate in distractor.items()
    }
    path, _ = select_path(candidates, {20: prompted}, MOTION_PX)
    assert path == {20: prompted, 21: prompted}
