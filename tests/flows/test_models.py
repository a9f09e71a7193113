import shutil
from pathlib import Path

import numpy as np
import pytest

import microlake
from microlake.errors import UsageError
from microlake.models import registry
from microlake_lake import delta
from microlake_lake.tables import silver

from support import add_field, assert_same_gold, read_gold, write_steel_study

pytestmark = pytest.mark.usefixtures("prefect_environment")


def select_predictions(gold):
    """Keep what depends on the model alone. A labelled field's other values follow its labels."""
    return {
        "segments": gold["gold.segment_classifications"],
        "fractions": gold["gold.phase_fractions"].select("source", "phase", "model_fraction"),
    }


def test_training_run_is_logged_and_its_model_loads_in_mlflow(study_directory, tmp_path):
    import mlflow.pyfunc

    for filename in ("pyproject.toml", "uv.lock"):
        Path(filename).write_text("# Another project's private file\n")
    outcome = microlake.run(write_steel_study(study_directory))
    client, study = registry.create_client(), outcome.study
    run = client.get_run(client.get_model_version_by_alias(study, "champion").run_id)
    assert run.data.params["method"] == "forest"
    assert run.data.metrics["accuracy"] == outcome.metrics["accuracy"]
    version = delta.open_table(silver.TRAINING_EXAMPLES).version()
    dataset_names = {entry.dataset.name for entry in run.inputs.dataset_inputs}
    assert f"silver.training_examples@v{version}" in dataset_names

    artifact_directory = Path(client.download_artifacts(run.info.run_id, "", str(tmp_path)))
    assert list(artifact_directory.glob("held_out/*.png"))
    assert not {".pkl", ".pickle", ".joblib", ".py"} & {
        path.suffix for path in artifact_directory.rglob("*")
    }
    assert not {".toml", ".lock"} & {
        path.suffix for path in (artifact_directory / "model").rglob("*")
    }
    model = mlflow.pyfunc.load_model(str(artifact_directory / "model"))
    assert model.metadata.signature is not None
    image = microlake.frame(study, "field3.png")
    assert np.array_equal(model.predict(image[None])[0], microlake.mask(study, "field3.png"))
    assert np.array_equal(model.predict(np.dstack([image] * 3)[None]), model.predict(image[None]))


def test_new_labels_promote_a_model_and_a_manual_alias_is_respected(study_directory):
    study = microlake.run(write_steel_study(study_directory)).study
    first_gold = read_gold(study)
    shutil.copy(study_directory / "field1.png", study_directory / "copy.png")
    shutil.copy(study_directory / "labels" / "field1.png", study_directory / "labels" / "copy.png")
    assert microlake.run(study_directory).model == f"{study}/1"
    for path in study_directory.rglob("copy.png"):
        path.unlink()

    add_field(study_directory, "field3.png", 0.36, 3, is_labelled=True)
    assert microlake.run(study_directory).model == f"{study}/2"
    second_gold = read_gold(study)
    assert not second_gold["gold.segment_classifications"].equals(
        first_gold["gold.segment_classifications"]
    )

    for version, expected in (("1", first_gold), ("2", second_gold), ("1", first_gold)):
        registry.create_client().set_registered_model_alias(study, "champion", version)
        assert microlake.run(study_directory).model == f"{study}/{version}"
        assert set(microlake.table("gold.phase_fractions", study)["model_version"]) == {version}
        assert_same_gold(select_predictions(read_gold(study)), select_predictions(expected))

    assert microlake.run(study_directory, settings={"pixel_size_um": 1}).model == f"{study}/1"
    (study_directory / "labels" / "field3.png").unlink()
    assert microlake.run(study_directory).model == f"{study}/4"


def test_changed_recipe_is_promoted_only_with_a_higher_score(study_directory):
    study = microlake.run(write_steel_study(study_directory)).study
    assert (
        microlake.run(study_directory, settings={"microstructure.segments": 300}).model
        == f"{study}/2"
    )
    outcome = microlake.run(study_directory, settings={"microstructure.segments": 50})
    assert outcome.model == f"{study}/2"
    assert "only by winning" in " ".join(outcome.notes)
    assert list(registry.read_registered_models()[study].versions) == ["1", "2", "3"]


def test_locked_model_works_in_another_study_and_invalid_references_raise(
    study_directory, tmp_path
):
    study = microlake.run(write_steel_study(study_directory)).study
    other_directory = tmp_path / f"{study}-plant"
    add_field(other_directory, "field3.png", 0.36, 3)

    def run_with_model(model, **settings):
        return microlake.run(
            other_directory, settings={"analysis": "microstructure", "model": model} | settings
        )

    for reference in (f"{study}@champion", f"{study}/1"):
        assert run_with_model(reference).model == f"{study}/1"
    assert np.array_equal(
        *(microlake.mask(study_name, "field3.png") for study_name in (study, other_directory.name))
    )
    for reference in (f"{study}/7", f"{study}@best", "nobody@champion", study):
        with pytest.raises(UsageError, match="model is"):
            run_with_model(reference)
    with pytest.raises(UsageError, match="knows the phases"):
        run_with_model(f"{study}/1", phases=["ferrite", "pearlite"])
    with pytest.raises(UsageError, match="finds phases"):
        run_with_model(f"{study}/1", analysis="particles")


def test_compare_logs_every_candidate_in_the_study_experiment(study_directory):
    candidates = ["paper-tree-100", "paper-knn-100"]
    outcome = microlake.compare(write_steel_study(study_directory), only=candidates)
    scores = [row["score"] for row in outcome.comparison if row["score"] is not None]
    assert scores == sorted(scores, reverse=True)
    client = registry.create_client()
    runs = client.search_runs([client.get_experiment_by_name(outcome.study).experiment_id])
    assert {run.info.run_name for run in runs} == {"version 1", *candidates} | (
        {"version 2"} if outcome.model.endswith("/2") else set()
    )
    finished_runs = [run for run in runs if run.info.status == "FINISHED"]
    assert len(finished_runs) == len(scores) + int(outcome.model[-1]) >= 2
    assert all(
        {"score", "accuracy", "f1/bainite"} <= run.data.metrics.keys() for run in finished_runs
    )
    with pytest.raises(UsageError, match="Did you mean 'paper-tree-100'"):
        microlake.compare(study_directory, only=["paper-tree-10"])


def test_maintenance_retains_table_versions_used_for_training(study_directory):
    from microlake_tasks.maintenance import maintain_table

    study, table = (
        microlake.run(write_steel_study(study_directory)).study,
        silver.TRAINING_EXAMPLES.name,
    )
    training_version, expected = (
        delta.open_table(silver.TRAINING_EXAMPLES).version(),
        read_gold(study),
    )
    labels = microlake.table(table, study)
    for index in (3, 4):
        add_field(study_directory, f"field{index}.png", 0.3 + 0.02 * index, index, is_labelled=True)
        microlake.run(study_directory, settings={"model": f"{study}/1"})
    assert maintain_table(table, keep_days=0)["files deleted"] > 0
    assert microlake.table(table, study, version=training_version).equals(labels)
    with pytest.raises(UsageError, match="upkeep"):
        microlake.table(table, study, version=training_version + 1)
    assert_same_gold(select_predictions(read_gold(study)), select_predictions(expected))
