import subprocess
import sys

import cv2
import numpy as np
import pytest

from microlake.arrays import UNLABELLED
from microlake.errors import BadFileError
from microlake.microstructure.fields import classify_field
from microlake.microstructure.model import load_model
from microlake.simulate.artefacts import add_resin
from microlake.simulate.micrographs import simulate_micrograph

IMAGE, TRUTH = simulate_micrograph((240, 330), 0.35, seed=10)


@pytest.fixture(scope="module")
def field(phase_model):
    return classify_field(IMAGE, phase_model, pixel_size_um=0.2)


def test_unseen_field_is_classified_accurately(field):
    assert (field.phase_map == TRUTH).mean() > 0.94
    assert field.fractions == pytest.approx([0.65, 0.35], abs=0.02)
    assert field.fractions[1] == pytest.approx(field.phase_map.mean())
    assert field.flags == []


@pytest.mark.parametrize("fraction", [0, 0.08, 1])
def test_fractions_outside_the_training_range_are_accurate(phase_model, fraction):
    result = classify_field(simulate_micrograph((240, 330), fraction, seed=11)[0], phase_model)
    assert result.fractions[1] == pytest.approx(fraction, abs=0.025)
    assert result.flags == []


def test_segment_table_matches_the_maps(phase_model):
    excluded = np.zeros(IMAGE.shape, bool)
    excluded[:20] = excluded[:, :30] = excluded[100:140, 100:200] = True
    result = classify_field(IMAGE, phase_model, excluded)
    table = result.segments
    assert np.array_equal(result.segment_map == -1, excluded)
    assert np.array_equal(result.phase_map == UNLABELLED, excluded)
    assert table["area_px"].sum() == (~excluded).sum()
    assert {len(column) for column in table.values()} == {result.segment_map.max() + 1}
    for index in table["segment"][::40]:
        rows, columns = np.nonzero(result.segment_map == index)
        assert table["centre_x_px"][index] == pytest.approx(columns.mean())
        assert table["centre_y_px"][index] == pytest.approx(rows.mean())
        assert table["phase"][index] == np.bincount(result.phase_map[rows, columns]).argmax()
    assert table["features"].sum(axis=1) == pytest.approx(1, abs=1e-5)


def test_segment_probabilities_are_calibrated(field):
    is_correct = field.segments["phase"][field.segment_map] == TRUTH
    probabilities = field.segments["probability"][field.segment_map]
    for selection in (probabilities < 0.9, probabilities >= 0.9):
        assert probabilities[selection].mean() == pytest.approx(
            is_correct[selection].mean(), abs=0.06
        )


@pytest.mark.parametrize("bar_height_px", [59, 120])
def test_excluded_data_bar_does_not_change_the_fractions(phase_model, field, bar_height_px):
    image = np.pad(IMAGE, ((0, bar_height_px), (0, 0)), constant_values=255)
    excluded = np.pad(
        np.zeros(IMAGE.shape, bool), ((0, bar_height_px), (0, 0)), constant_values=True
    )
    assert np.array_equal(classify_field(image, phase_model, excluded).fractions, field.fractions)


def test_excluded_pixel_values_are_ignored(phase_model, field):
    excluded = np.zeros(IMAGE.shape, bool)
    excluded[180:220, 200:310] = True
    black, white = (
        classify_field(np.where(excluded, np.uint8(value), IMAGE), phase_model, excluded)
        for value in (0, 255)
    )
    assert np.array_equal(black.phase_map, white.phase_map)
    assert np.array_equal(black.segments["features"], white.segments["features"])
    assert black.fractions[1] == pytest.approx(field.phase_map[~excluded].mean(), abs=0.005)


def test_resin_is_in_no_map_and_no_fraction(phase_model):
    image, resin_mask = add_resin(IMAGE, 0.3, 0.2, seed=1)
    excluded = np.zeros(IMAGE.shape, bool)
    excluded[:20] = True
    result = classify_field(image, phase_model, excluded)
    is_measured = result.phase_map != UNLABELLED
    assert not is_measured[resin_mask | excluded].any()
    assert is_measured[~resin_mask & ~excluded].mean() > 0.9
    assert np.array_equal(result.segment_map >= 0, is_measured)
    assert result.fractions[1] == pytest.approx(TRUTH[is_measured].mean(), abs=0.03)
    assert result.flags == []


def test_fully_excluded_field_raises_bad_file_error(phase_model):
    with pytest.raises(BadFileError, match="every pixel is excluded"):
        classify_field(IMAGE, phase_model, np.ones(IMAGE.shape, bool))


Y, X = np.meshgrid(*(np.linspace(-1, 1, length) for length in IMAGE.shape), indexing="ij")
PERTURBATIONS = {
    "12 bits in 16": lambda x: x / 16,
    "saturated": lambda x: np.minimum(1.45 * x, 1),
    "gamma 0.8": lambda x: x**0.8,
    "gamma 1.25": lambda x: x**1.25,
    "vignette 10%": lambda x: x * (1 - (Y**2 + X**2) / 20),
    "jpeg": lambda _: cv2.imdecode(cv2.imencode(".jpg", IMAGE, [1, 75])[1], 0) / 255,
}


@pytest.mark.parametrize("perturbation", PERTURBATIONS)
def test_fractions_and_flags_are_invariant_to_illumination(phase_model, field, perturbation):
    result = classify_field(
        PERTURBATIONS[perturbation](IMAGE / 255).astype(np.float32), phase_model
    )
    assert result.fractions == pytest.approx(field.fractions, abs=0.02)
    assert result.flags == []


@pytest.mark.parametrize("zoom", [0.7, 2])
def test_other_magnification_gives_similar_fractions_and_a_flag(phase_model, field, zoom):
    image = cv2.resize(IMAGE, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
    result = classify_field(image, phase_model, pixel_size_um=0.2 / zoom)
    assert result.phase_map.shape == image.shape
    assert result.fractions == pytest.approx(field.fractions, abs=0.03)
    assert "magnification" in result.flags[0]


SPOTS = cv2.dilate(np.uint8(np.random.default_rng(0).random(IMAGE.shape) < 0.01), np.ones((3, 3)))
OUTLIER_IMAGES = {
    "out of focus": cv2.GaussianBlur(IMAGE, (0, 0), 3),
    "unetched": np.random.default_rng(0).normal(200, 2, IMAGE.shape).astype(np.uint8),
    "another material": np.uint8(200 - 150 * SPOTS),
}


@pytest.mark.parametrize("expected_text", OUTLIER_IMAGES)
def test_out_of_distribution_field_is_flagged(phase_model, expected_text):
    (flag,) = classify_field(OUTLIER_IMAGES[expected_text], phase_model).flags
    assert expected_text in flag


def test_blended_phases_have_higher_uncertainty_than_either_phase(phase_model):
    mottled, laths = (simulate_micrograph(IMAGE.shape, x, seed=12)[0] / 255 for x in (0, 1))
    *pure, blend = (
        classify_field(np.float32(image), phase_model).uncertainty
        for image in (mottled, laths, 0.75 * mottled + 0.25 * laths)
    )
    assert 0 < max(pure) < blend < 1


@pytest.mark.parametrize("image", [IMAGE[:1], IMAGE[:5, :7], 0 * IMAGE, 0 * IMAGE + 255])
def test_degenerate_fields_give_finite_results(phase_model, image):
    result = classify_field(image, phase_model)
    assert result.fractions.sum() == pytest.approx(1)
    assert np.isfinite(result.segments["probability"]).all()


def test_saved_model_gives_the_same_results(phase_model, field, tmp_path):
    phase_model.save(tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    result = classify_field(IMAGE, loaded, pixel_size_um=0.2)
    assert (loaded.recipe, loaded.phases) == (phase_model.recipe, ("martensite", "bainite"))
    assert np.array_equal(result.phase_map, field.phase_map)
    assert result.segments["probability"] == pytest.approx(field.segments["probability"])
    assert "0.5 µm per pixel against 0.2." in classify_field(IMAGE[:60], loaded, None, 0.5).flags[0]


def test_inference_imports_no_training_library(phase_model, tmp_path):
    phase_model.save(tmp_path)
    script = (
        "import sys, numpy; from microlake.microstructure import fields, model;"
        "fields.classify_field(numpy.eye(64, dtype='uint8'), model.load_model(sys.argv[1]));"
        "print({'sklearn', 'tensorflow', 'matplotlib', 'onnx'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]).strip() == b"set()"
