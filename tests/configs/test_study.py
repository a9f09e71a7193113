from typing import get_args

import pytest

from microlake.analyses import load_study
from microlake.errors import UsageError
from microlake.simulate.studies import save_png
from microlake_configs.settings import PRESETS

from support import draw_disc


@pytest.fixture
def load_stills(study_directory):
    for name in ("a.png", "b.png", "heat 2/c.png"):
        save_png(study_directory / name, draw_disc(20))

    def write_and_load_study(
        settings="analysis: particles", sheet=None, preset="default", overrides=()
    ):
        (study_directory / "study.yaml").write_text(settings)
        if sheet:
            (study_directory / "samples.csv").write_text(sheet)
        return load_study(study_directory, preset, overrides)

    return write_and_load_study


def test_precedence_is_command_line_then_sheet_then_study_yaml(load_stills):
    settings = "analysis: particles\npixel_size_um: 1\nkinetics: {k: 0.1, align_um: 200}"
    sheet = "file,pixel_size_um,k,operator\na.png,2,0.2,night shift"
    sample_a, sample_b, _ = load_stills(settings, sheet).samples.values()
    assert (sample_a.pixel_size_um, sample_a.kinetics.k, sample_a.kinetics.align_um) == (
        2,
        0.2,
        200,
    )
    assert (sample_b.pixel_size_um, sample_b.kinetics.k) == (1, 0.1)
    assert sample_a.metadata == {"operator": "night shift"}
    sample_a, sample_b, _ = load_stills(
        settings, overrides=["pixel_size_um=3", "kinetics.k=0.3"]
    ).samples.values()
    assert (
        sample_a.pixel_size_um,
        sample_a.kinetics.k,
        sample_a.kinetics.align_um,
        sample_b.pixel_size_um,
    ) == (3, 0.3, 200, 3)


def test_study_yaml_accepts_dotted_keys(load_stills):
    study = load_stills("analysis: particles\nkinetics.k: 0.1\nkinetics: {align_um: 200}")
    assert (study.settings.kinetics.k, study.settings.kinetics.align_um) == (0.1, 200)


def test_sheet_row_matches_regardless_of_extension_case_and_separator(load_stills):
    study = load_stills(sheet="file,specimen\nA,one\nheat 2\\c.PNG,two\ndd.png,three")
    assert [study.get_specimen(name) for name in study.samples] == ["one", study.name, "two"]
    assert "row 4" in study.sheet.notes[0]
    assert "'dd.png'" in study.sheet.notes[0]


def test_sheet_row_matches_by_absolute_path(load_stills):
    study = load_stills(
        sheet="file,specimen\nD:\\x\\heat 2\\c.png,one\n/data/x/a.png,two\n/heat 3/c.png,z"
    )
    assert [study.get_specimen(name) for name in study.samples] == ["two", study.name, "one"]


def test_dot_in_a_sequence_name_is_not_an_extension(load_stills, study_directory):
    save_png(study_directory / "run 1.5" / "f1.png", draw_disc(20))
    study = load_stills("analysis: dissolution", "file,temperature_c\nrun 1,1450")
    assert study.samples["run 1.5"].temperature_c is None


def test_unrecognized_columns_are_listed_in_a_note(load_stills):
    study = load_stills(sheet="file,Temp,Sample ID,notes,start_s\na.png,1450,A,cracked,NaN")
    assert study.sheet.notes[0].endswith("no effect on results: sample_id, temp.")
    study = load_stills(sheet="file;Temperatur;Serie;kinetics.k\na.png;1450;A;0,2")
    assert "Did you mean 'series'? Did you mean 'temperature_c'?" in study.sheet.notes[0]
    assert study.samples["a.png"].kinetics.k == 0.2


def test_specimen_defaults_to_the_parent_directory(load_stills):
    assert load_stills().get_specimen("heat 2/c.png") == "heat 2"


def test_non_default_preset_is_appended_to_the_study_name(load_stills, study_directory):
    study = load_stills("analysis: particles\nparticles: {seed: 4}", preset="paper")
    assert study.name == f"{study_directory.name}-paper"
    assert (study.recipe.method, study.recipe.input_px, study.recipe.seed) == ("atunet", 512, 4)


def test_flow_parameter_type_lists_every_preset():
    from microlake_flows.study import Preset

    assert set(get_args(Preset)) == set(PRESETS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"settings": "pixelsize_um: 2"}, "Did you mean 'pixel_size_um'"),
        ({"settings": "limits: {bainite: {max_procent: 2}}"}, "Did you mean 'max_percent'"),
        ({"settings": "ignore: [{top: 0, left: 0, botom: 2, right: 2}]"}, "Did you mean 'bottom'"),
        (
            {"settings": "ignore: [{top: 5, left: 0, bottom: 2, right: 2}]"},
            "bottom must exceed top",
        ),
        ({"settings": "pixel_size_um: 3,6"}, "pixel_size_um is '3,6': .* decimal point"),
        ({"settings": "limits: {bainite: {max_percent: 20,5}}"}, "stray 5. Write decimals"),
        ({"settings": "limits: {bainite: 20}"}, "with min_percent, max_percent"),
        ({"settings": "phases: ferrite, pearlite"}, "square brackets"),
        ({"settings": "ignore: [{top: 0}]"}, r"^[^\n]*needs all of top, left, bottom, right.$"),
        ({"settings": "k: 0.1"}, "Did you mean 'kinetics.k'"),
        ({"settings": "kinetics: {start_s: 2}"}, "belongs at the top level"),
        ({"settings": "kinetics:\n\tk: 0.1"}, "line 2 .* not tabs"),
        ({"settings": "kinetics: {k: 0.1}\nkinetics.k: 0.2"}, "sets kinetics.k twice"),
        ({"settings": "pixel_size_um: yes"}, "pixel_size_um is 'yes'"),
        ({"settings": "pixel_size_um: 1\npixel_size_um: 2"}, "duplicate key"),
        ({"settings": "phases: [Ferrite, ferrite]"}, "one phase twice"),
        ({"settings": "name:x"}, "space after each colon"),
        ({"settings": "analysis: particles\nname: ../x"}, "take the '.' out"),
        ({"settings": ""}, "analysis: particles"),
        ({"sheet": "file,pixel_size_um\na.png,1\nb.png,0"}, "row 3: pixel_size_um is 0"),
        ({"sheet": "file,pixel_size_um\na.png,1\na,2"}, "row 3: row 2 is for 'a' too"),
        ({"preset": "papr"}, "Choose from: default, paper"),
        ({"overrides": ["pixel_size_um"]}, "KEY=VALUE"),
        ({"overrides": ["particles.widht=4"]}, "Did you mean 'width'"),
    ],
)
def test_invalid_settings_error_names_the_value_and_the_remedy(load_stills, arguments, message):
    with pytest.raises(UsageError, match=message):
        load_stills(**arguments)


@pytest.mark.parametrize("name", ["study.yml", "STUDY.YAML", "study.yaml.txt"])
def test_misnamed_settings_file_raises_usage_error(load_stills, study_directory, name):
    (study_directory / name).write_text("pixel_size_um: 2")
    with pytest.raises(UsageError, match="Rename"):
        load_stills()
