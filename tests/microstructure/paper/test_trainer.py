import json
from dataclasses import replace

import numpy as np
import pytest
import skops.io
from sklearn.preprocessing import FunctionTransformer
from skops.io.exceptions import UntrustedTypesFoundException

from microlake.errors import UsageError
from microlake.microstructure.fields import classify_field
from microlake.microstructure.model import load_model
from microlake.microstructure.paper.classifier import SegmentClassifier
from microlake.microstructure.paper.search import GRIDS
from microlake.microstructure.recipe import PhaseRecipe
from microlake.microstructure.training import evaluate_recipe, train_model

PHASES = ["martensite", "bainite"]


@pytest.mark.parametrize("method", GRIDS)
def test_each_method_trains_reports_and_is_saved(
    method, phase_examples, phase_training, tmp_path, monkeypatch
):
    monkeypatch.setitem(GRIDS["knn"], "bins", [15])
    monkeypatch.setitem(GRIDS["forest"], "classifier__n_estimators", [10])
    recipe = PhaseRecipe(method=method, segments=200, search_points=4, fold_search_points=2)
    model, evaluation = train_model(phase_examples, PHASES, recipe)
    names = set(phase_training[1].metrics)
    assert names | {f"paper_split/{name}" for name in names} <= set(evaluation.metrics)
    assert 0.7 < evaluation.metrics["accuracy"] < phase_training[1].metrics["accuracy"]
    assert "fold 3" in json.loads(evaluation.texts["hyperparameters.json"])["chosen"]
    assert ("feature_importances.csv" in evaluation.texts) == (method != "knn")
    assert ("class: bainite" in evaluation.texts.get("tree_rules.txt", "")) == (method == "tree")
    model.save(tmp_path)
    result = classify_field(phase_examples[0].image, load_model(tmp_path))
    assert np.array_equal(
        result.phase_map, classify_field(phase_examples[0].image, model).phase_map
    )
    assert np.array_equal(result.phase_map, result.segments["phase"][result.segment_map])


def test_too_few_segments_raise_usage_error(phase_examples):
    examples = [replace(e, image=e.image[:150], mask=e.mask[:150]) for e in phase_examples[:2]]
    with pytest.raises(UsageError, match=r"Too few segments.*raise `segments` from 10"):
        evaluate_recipe(examples, PHASES, PhaseRecipe(method="forest", segments=10))


def test_skops_file_with_a_function_is_not_loaded(tmp_path):
    skops.io.dump(FunctionTransformer(print), tmp_path / "classifier.skops")
    with pytest.raises(UntrustedTypesFoundException):
        SegmentClassifier.load(tmp_path)
