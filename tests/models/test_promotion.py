from dataclasses import replace

import pytest
from pydantic import create_model

from microlake.jobs import TrainingJob
from microlake.keys import compute_key
from microlake.microstructure.recipe import PhaseRecipe
from microlake.models.promotion import choose_recipe, is_training_stale, should_promote
from microlake.models.versions import ModelVersion, RegisteredModel

DEFAULT, FOREST = PhaseRecipe(), PhaseRecipe(method="forest")
JOB = TrainingJob("steel", "microstructure", [], [], [], "masks", "labels", DEFAULT, DEFAULT)
ExtendedRecipe = create_model("ExtendedRecipe", __base__=PhaseRecipe, use_colour=(bool, True))


def make_tags(requested=DEFAULT, trained=None, **changes):
    return {
        "masks_key": "masks",
        "labels_key": "labels",
        "settings_key": compute_key(requested),
        "recipe": (trained or requested).model_dump_json(),
        "score": "0.8",
        "promoted": "true",
    } | changes


def make_model(*tags, champion=1):
    versions = {
        str(number): ModelVersion("steel", str(number), f"run{number}", version_tags)
        for number, version_tags in enumerate(tags, 1)
    }
    return RegisteredModel(versions, {"champion": str(champion)})


def request_recipe(recipe):
    return replace(JOB, recipe=recipe, requested_recipe=recipe)


@pytest.mark.parametrize(
    ("job", "model", "expected"),
    [
        (JOB, RegisteredModel(), True),
        (JOB, make_model(make_tags()), False),
        (JOB, make_model(make_tags(), champion=None), True),
        (replace(JOB, labels_key="new"), make_model(make_tags()), True),
        (request_recipe(FOREST), make_model(make_tags()), True),
        # A recipe that has lost is not trained again.
        (
            request_recipe(FOREST),
            make_model(make_tags(), make_tags(FOREST, promoted="false")),
            False,
        ),
        # The labels changed and changed back.
        (JOB, make_model(make_tags(), make_tags(labels_key="other"), champion=2), True),
        # The user moved the alias to a version with other labels.
        (JOB, make_model(make_tags(labels_key="old"), make_tags(), champion=1), False),
    ],
)
def test_training_is_stale_only_for_new_labels_or_a_new_recipe(job, model, expected):
    assert is_training_stale(job, model) is expected


def test_an_interrupted_registration_is_trained_again():
    tags = make_tags()
    del tags["promoted"]
    assert is_training_stale(JOB, make_model(tags))


@pytest.mark.parametrize(
    ("job", "score", "model", "expected"),
    [
        (JOB, 0.1, RegisteredModel(), True),
        (JOB, 0.81, make_model(make_tags()), True),
        (JOB, 0.8, make_model(make_tags()), False),
        (replace(JOB, is_forced=True), 0.1, make_model(make_tags()), True),
        (replace(JOB, masks_key="new", labels_key="new"), 0.1, make_model(make_tags()), True),
        # Scores on other folds are not comparable.
        (replace(JOB, labels_key="other folds"), 0.1, make_model(make_tags()), True),
        # The user moved the alias back, which only new masks override.
        (JOB, 0.99, make_model(make_tags(), make_tags(), champion=1), False),
        (replace(JOB, masks_key="new"), 0.1, make_model(make_tags(), make_tags()), True),
    ],
)
def test_promotion_rules(job, score, model, expected):
    assert should_promote(job, score, model) is expected


def test_a_comparisons_winner_stays_until_the_settings_change():
    model = make_model(make_tags(DEFAULT, trained=FOREST))
    assert choose_recipe(DEFAULT, model) == FOREST
    assert choose_recipe(PhaseRecipe(seed=1), model) == PhaseRecipe(seed=1)


def test_a_new_recipe_field_counts_only_if_it_differs_from_its_default():
    model = make_model(make_tags(DEFAULT, trained=FOREST))
    assert not is_training_stale(request_recipe(ExtendedRecipe()), model)
    assert choose_recipe(ExtendedRecipe(), model) == ExtendedRecipe(method="forest")
    assert is_training_stale(request_recipe(ExtendedRecipe(use_colour=False)), model)
