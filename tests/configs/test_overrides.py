import random
from datetime import date

import pytest
import xlsxwriter

from microlake.analyses import load_study
from microlake.errors import UsageError
from microlake_configs.overrides import parse_frame_ranges
from microlake_configs.settings import Rectangle

RECTANGLE = Rectangle(top=1, left=2, bottom=30, right=40)


@pytest.fixture
def load_videos(study_directory):
    """Loading a study opens no video, so empty files suffice."""

    def write_and_load(
        sheet=None, overrides=None, files=(), settings=(), videos=("a.avi", "b.avi")
    ):
        contents = dict.fromkeys([*videos, *files], "")
        contents |= {"samples.csv": sheet, "labels/overrides.yaml": overrides}
        for name, text in contents.items():
            if text is not None:
                (study_directory / name).parent.mkdir(exist_ok=True)
                (study_directory / name).write_text(text)
        return load_study(study_directory, assignments=settings)

    return write_and_load


def test_precedence_is_command_line_then_overrides_file_then_sheet(load_videos):
    study = load_videos(
        "file,pixel_size_um,temperature_c,k,exclude,end_s\na.avi,1,1400,0.1,yes,50",
        "A: {pixel_size_um: 2, temperature_c: 1500, kinetics: {k: 0.2}, exclude: no, end_s: }",
        settings=["pixel_size_um=3"],
    )
    sample = study.samples["a.avi"]
    assert (sample.pixel_size_um, sample.temperature_c, sample.kinetics.k) == (3, 1500, 0.2)
    assert (sample.exclude, sample.end_s) == (False, 50)


def test_the_overrides_file_keeps_names_as_text_and_accepts_metadata(load_videos):
    study = load_videos(overrides="007: {series: 1.10, operator: Ida}", videos=["007.avi"])
    sample = study.samples["007.avi"]
    assert (sample.series, sample.metadata) == ("1.10", {"operator": "Ida"})
    assert "no effect on results: operator" in study.sheet.notes[0]


@pytest.mark.parametrize(
    ("column", "text", "expected"),
    [
        *(("exclude", text, True) for text in ("yes", "TRUE", "1", "x", "WAHR")),
        *(("exclude", text, False) for text in ("No", "FALSE", "0", "n/a")),
        *(
            ("skip_frames", text, ((50, 89), (120, 120)))
            for text in ("50-89, 120", "120; 50 – 89", "50 to 89,120,")
        ),
        ("skip_frames", "120.0", ((120, 120),)),
        ("skip_frames", "none", ()),
        ("ignore", "{top: 1, left: 2, bottom: 30, right: 40}", (RECTANGLE,)),
        ("ignore", "[{top: 1, left: 2, bottom: 30, right: 40}]", (RECTANGLE,)),
        ("end_s", "12.5", 12.5),
    ],
)
def test_a_value_means_the_same_in_the_sheet_and_the_overrides_file(
    load_videos, column, text, expected
):
    study = load_videos(f'file,{column}\na.avi,"{text}"', f"b.avi:\n  {column}: {text}\n")
    assert [getattr(sample, column) for sample in study.samples.values()] == [expected] * 2


def test_formatted_frame_ranges_parse_back():
    generator = random.Random(0)
    for _ in range(100):
        starts = sorted(generator.sample(range(5000), generator.randint(1, 5)))
        ranges = [(first, first + generator.choice([0, 1, 70])) for first in starts]
        items = [f"{first}-{last}" if last > first else str(first) for first, last in ranges]
        assert parse_frame_ranges(", ".join(items)) == parse_frame_ranges(items) == ranges


@pytest.mark.parametrize("text", ["12-May", "Jan-50", "12.05.2027", "5/12/2027", "50.12", "89-50"])
def test_a_range_that_a_spreadsheet_converted_is_an_error(load_videos, text):
    with pytest.raises(UsageError, match=f"row 2: skip_frames is '{text}'.*`5 to 12`"):
        load_videos(f"file,skip_frames\na.avi,{text}")


def test_typed_workbook_cells_are_parsed(load_videos, study_directory):
    def write_workbook(skip_frames):
        with xlsxwriter.Workbook(
            study_directory / "samples.xlsx", {"default_date_format": "d-mmm"}
        ) as workbook:
            sheet = workbook.add_worksheet()
            sheet.write_row(0, 0, ["File", "Exclude", "Skip frames", "End (s)"])
            sheet.write_row(1, 0, ["a.avi", True, skip_frames, 90])

    write_workbook(120)
    sample = load_videos().samples["a.avi"]
    assert (sample.exclude, sample.skip_frames, sample.end_s) == (True, ((120, 120),), 90)
    write_workbook(date(2027, 5, 12))
    with pytest.raises(UsageError, match="converted a range to a date"):
        load_videos()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sheet": "file,exclude\na.avi,maybe"}, "row 2: exclude is 'maybe'.*`exclude_note`"),
        ({"sheet": "file,ignore\na.avi,yes"}, "write rectangles as in .*`ignore_note`"),
        ({"sheet": "file,start_s,end_s\na.avi,20,10"}, "greater than start_s, which is 20"),
        ({"sheet": "file,furnace_log\na.avi,oven.csv"}, "'oven.csv' for a.avi, but the study"),
        ({"sheet": "file,run\na.avi,../x\nb.avi,../x"}, "used as a file name"),
        ({"overrides": "a.avi: {exlude: yes}"}, "a.avi: unknown key 'exlude'.* 'exclude'"),
        ({"overrides": "a.avi: {skip_frames: 5-9, 12}"}, "put a value with a comma in quotes"),
        ({"overrides": "a.avi: {end_s: soon}"}, "overrides.yaml, a.avi: end_s is 'soon'"),
        ({"overrides": "a.avi: {k: -1}"}, "overrides.yaml, a.avi: kinetics.k is '-1'"),
        ({"overrides": "a.avi: {ignore: {top: 1}}"}, "needs all of top, left, bottom, right"),
        ({"overrides": "exclude: yes"}, "expected a file name with indented"),
        ({"overrides": "a: {end_s: 1}\na.avi: {end_s: 2}"}, "two entries for a.avi"),
        ({"files": ["labels/overrides.yml"]}, "Rename .* to labels/overrides.yaml"),
        ({"files": ["overrides.yaml"]}, "Rename .* to labels/overrides.yaml"),
    ],
)
def test_an_invalid_override_names_its_origin_and_remedy(load_videos, arguments, message):
    with pytest.raises(UsageError, match=message):
        load_videos(**arguments)


def test_a_path_into_a_study_directory_does_not_match_a_top_level_file(load_videos):
    study = load_videos("file,series\nD:\\x\\day2\\a.avi,MgO", videos=["a.avi", "day2/b.avi"])
    assert study.samples["a.avi"].series is None
    assert "the row is unused" in study.sheet.notes[0]


def test_an_unknown_file_name_gets_a_note(load_videos):
    (note,) = load_videos(overrides="aa.avi: {exclude: yes}").sheet.notes
    assert "has no 'aa.avi'" in note
    assert "Did you mean 'a.avi'" in note


def test_columns_that_only_resemble_overrides_remain_metadata(load_videos):
    study = load_videos("file,End (min),ends,run\na.avi,late,no,1\nb.avi,5,no,2")
    assert study.samples["a.avi"].metadata == {"end_min": "late", "ends": "no", "run": "1"}
    assert study.runs == {}


def test_video_overrides_are_metadata_for_stills(load_videos):
    sheet = "file,run,end_s,exclude\na.png,1,late,yes\nb.png,1,late,"
    study = load_videos(sheet, videos=["a.png", "b.png"], settings=["analysis=particles"])
    assert study.runs == {}
    assert [sample.exclude for sample in study.samples.values()] == [True, False]


def test_parts_join_in_natural_order_and_share_their_settings(load_videos):
    study = load_videos(
        "file,run,temperature_c,k,exclude\np10.avi,Melt.,1500,,yes\np2.avi,melt,,0.1,\nc.avi,-\nd.avi,-",
        "melt: {end_s: 90, skip_frames: 5-9}\np2: {skip_frames: 1}",
        videos=["p10.avi", "p2.avi", "c.avi", "d.avi"],
    )
    assert list(study.runs) == ["melt"]
    run = study.runs["melt"]
    assert run.files == ("p2.avi", "p10.avi")
    assert (run.sample.temperature_c, run.sample.kinetics.k, run.sample.end_s) == (1500, 0.1, 90)
    assert (run.sample.exclude, run.sample.skip_frames) == (True, ((5, 9),))
    assert [study.samples[file].skip_frames for file in run.files] == [((1, 1),), ()]
    assert study.get_specimen("p10.avi") == "melt"
    assert study.sheet.notes == []


@pytest.mark.parametrize(
    ("column", "first", "second"),
    [("temperature_c", 1450, 1500), ("series", "MgO", "CaO"), ("k", 0.1, 0.2)],
)
def test_repeat_numbers_are_not_joined(load_videos, column, first, second):
    study = load_videos(f"file,run,{column}\na.avi,1,{first}\nb.avi,1,{second}")
    assert study.runs == {}
    (note,) = study.sheet.notes
    assert f"run = 1 were not joined, because {column} is {first}" in note


def test_a_split_micro_manager_recording_is_one_run(load_videos):
    files = [f"x_MMStack_Pos0{suffix}.ome.tif" for suffix in ("", "_1", "_2", "_10")]
    videos = [*files, "x_MMStack_Pos1.ome.tif"]
    study = load_videos(videos=videos, settings=["analysis=dissolution"])
    assert {name: run.files for name, run in study.runs.items()} == {"x_MMStack_Pos0": tuple(files)}


def test_a_furnace_log_is_found_by_stem_run_or_name(load_videos):
    study = load_videos(
        "file,furnace_log,run\nb.avi,oven\nc.avi,none\nd.avi,,melt\ne.avi,,melt",
        files=["A.csv", "logs/oven.txt", "c.csv", "melt.csv"],
        videos=[f"{stem}.avi" for stem in "abcde"],
    )
    assert study.furnace_logs == {
        "a.avi": "A.csv",
        "b.avi": "logs/oven.txt",
        "d.avi": "melt.csv",
        "e.avi": "melt.csv",
    }
    assert study.listing.misplaced == ("c.csv",)


def test_two_sheets_with_a_videos_stem_get_a_note(load_videos):
    study = load_videos(files=["a.csv", "a.xlsx"])
    assert study.furnace_logs == {}
    assert "could be a.csv or a.xlsx, so none is used" in study.sheet.notes[0]


def test_the_log_of_a_video_called_samples_is_not_the_sample_sheet(load_videos):
    study = load_videos("time,temperature\n0,1500", videos=["samples.avi"])
    assert study.furnace_logs == {"samples.avi": "samples.csv"}


def test_a_runs_constants_may_be_split_between_the_settings_and_the_sheet(load_videos):
    constants = "{saturation_fraction: 0.2, slag_density_kg_m3: 2600, solid_density_kg_m3: 3500}"
    sheet = "file,run,bulk_fraction\na,r,0.05\nb,r,0.05\n"
    study = load_videos(sheet, "r: {skip_frames: 3-4}", settings=[f"kinetics={constants}"])
    assert study.runs["r"].sample.kinetics.bulk_fraction == 0.05
    assert study.runs["r"].sample.skip_frames == ((3, 4),)
