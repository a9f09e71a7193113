"""A fourth analysis, defined in this file alone, runs through the lake to a report."""

import numpy as np
import polars as pl
import pytest
from pydantic import BaseModel, ConfigDict

import microlake
from microlake.analyses import ANALYSES, register_analysis
from microlake.analyses.base import Analysis, GoldRows, SilverRows
from microlake.reports.blocks import Section, Text
from microlake.reports.content import ReportLayout
from microlake.simulate.studies import save_png
from microlake_lake import delta
from microlake_lake.declaration import FLOAT, Column, Table
from microlake_lake.tables.common import LINEAGE, SOURCE, SOURCE_LINEAGE, WORK_KEY

MEAN = Column("mean_grey", FLOAT, "Mean grey value", minimum=0, maximum=250)
SILVER_MEANS = Table("silver.grey_means", "still", ("work_key",), (WORK_KEY, MEAN))
GOLD_MEANS = Table("gold.grey_means", "still", ("source",), (SOURCE, MEAN, *SOURCE_LINEAGE))
GOLD_SUMMARY = Table("gold.grey_summary", "study", (), (MEAN, *LINEAGE))


class GreyRecipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    offset: float = 0


class MeanGreyAnalysis(Analysis):
    name = "mean_grey"
    description = "the mean grey value of each still"
    recipe_section = "grey"
    default_recipe = GreyRecipe()
    silver_tables, source_tables, study_tables = (SILVER_MEANS,), (GOLD_MEANS,), (GOLD_SUMMARY,)

    def load_starter(self):
        return np.mean

    def measure_source(self, media, job, model, progress):
        return SilverRows({SILVER_MEANS: [{"mean_grey": float(model(media.read_still()))}]})

    def publish_source(self, job, inputs):
        mean = inputs.read_rows(SILVER_MEANS, job)["mean_grey"][0]
        flags = ["It is almost black. Check the lamp."] if mean < 5 else []
        return GoldRows({GOLD_MEANS: [{"mean_grey": mean}]}, flags=flags)

    def summarize_study(self, study, card, rejected_sources):
        mean = delta.read_table(GOLD_MEANS, study.name)["mean_grey"].mean()
        return {GOLD_SUMMARY: [{"mean_grey": mean + study.recipe.offset}]}

    def get_report_layout(self):
        def build_headline(tables):
            return [f"The mean grey value is {tables['grey_summary']['mean_grey'][0]:.0f}."]

        def build_sections(content):
            rows = content.tables["grey_means"].select("source", "mean_grey").iter_rows()
            return [Section("Means", [Text(f"{source} has {mean:.0f}") for source, mean in rows])]

        return ReportLayout("Grey report", "image", build_headline, build_sections)


@pytest.fixture
def grey_study(study_directory, prefect_environment):
    register_analysis(MeanGreyAnalysis())
    for name, value in {"black": 2, "dark": 40, "light": 198, "white": 255}.items():
        save_png(study_directory / f"{name}.png", np.full((32, 48), value, np.uint8))
    (study_directory / "study.yaml").write_text("analysis: mean_grey\n")
    yield study_directory
    del ANALYSES["mean_grey"]


def test_a_registered_analysis_runs_from_files_to_a_report(grey_study):
    outcome = microlake.run(grey_study)
    means = microlake.table("gold.grey_means", grey_study).select("source", "mean_grey")
    assert means.rows() == [("black.png", 2), ("dark.png", 40), ("light.png", 198)]
    assert "mean_grey is from 0 to 250" in outcome.rejects["white.png"]
    assert outcome.flags == {"black.png": ["It is almost black. Check the lamp."]}
    assert outcome.headline == ["The mean grey value is 80."]
    assert "light.png has 198" in outcome.report.read_text(encoding="utf-8")
    assert pl.read_csv(outcome.out / "grey_means.csv").height == 3
    assert [path.name for path in microlake.export(grey_study)] == [
        f"{outcome.study}.xlsx",
        "parquet",
    ]
    assert not microlake.run(grey_study).worked

    outcome = microlake.run(grey_study, settings={"grey.offset": 5})
    assert outcome.headline == ["The mean grey value is 85."]
    with pytest.raises(microlake.UsageError, match="Did you mean 'offset'"):
        microlake.run(grey_study, settings={"grey.ofset": 5})
    with pytest.raises(microlake.UsageError, match="does not support masks"):
        microlake.mask(grey_study, "dark.png")
    save_png(grey_study / "labels" / "dark.png", np.eye(32, 48, dtype=np.uint8))
    with pytest.raises(microlake.UsageError, match="does not support training"):
        microlake.run(grey_study)
    (grey_study / "labels" / "dark.png").unlink()

    microlake.run(grey_study, settings={"analysis": "particles"})
    assert microlake.table("gold.grey_means", grey_study).is_empty()
