"""Planning from snapshots that are built by hand. No lake, server or image is involved."""

from dataclasses import replace

import pytest

from microlake.analyses import load_study
from microlake.errors import NoLabelsError
from microlake.planning.code_keys import CodeKeys
from microlake.planning.inventory import Inventory
from microlake.planning.plan import Plan
from microlake.planning.snapshot import Snapshot
from microlake.planning.training import assign_groups
from microlake.sources import Source

CODE_KEYS = CodeKeys("a" * 24, "b" * 24, "c" * 24)
FILES = {"a.png": "hash-a", "b.png": "hash-b"}
METADATA = {"height_px": 10, "width_px": 20, "pixel_size_um": None, "pixel_aspect": 1}


@pytest.fixture
def make_plan(tmp_path_factory):
    """Return a function that plans for `files`, which map names to content hashes."""
    directory = tmp_path_factory.mktemp("study")

    def make_plan(snapshot, files=FILES, settings=(), sheet=""):
        for path in directory.iterdir():
            path.unlink()
        for name in files:
            (directory / name).touch()
        if sheet:
            (directory / "samples.csv").write_text(sheet)
        sources = {name: Source(name, sha256) for name, sha256 in files.items()}
        study = load_study(directory, assignments=["analysis=particles", *settings])
        return Plan(study, Inventory(sources, sources, {}), snapshot)

    return make_plan


def update_snapshot(plan, **changes):
    return Plan(plan.study, plan.inventory, replace(plan.snapshot, **changes))


def complete_ingestion(plan):
    sources = plan.inventory.media.values()
    row = METADATA | {"overlays": [], "notes": [], "reader_version": plan.reader_version}
    plan = update_snapshot(
        plan,
        directories={str(plan.study.directory)},
        stored_keys={source.key for source in sources},
        media_rows=[row | {"source_key": source.key} for source in sources],
    )
    return update_snapshot(plan, checkpoint_keys={plan.sheet_key, plan.labels_key})


@pytest.fixture
def finished(make_plan):
    """The snapshot after a complete run on FILES."""
    plan = complete_ingestion(make_plan(Snapshot(CODE_KEYS)))
    plan = update_snapshot(plan, measured_keys={job.key for job in plan.measure_jobs})
    plan = update_snapshot(plan, published_keys={job.key for job in plan.publish_jobs})
    return replace(plan.snapshot, summary_keys={plan.summary_key}, report_key=plan.report_key)


def list_sources(jobs):
    return sorted(source for job in jobs for source in job.rejection_keys)


def test_a_new_study_stores_every_file_and_a_finished_one_has_no_jobs(make_plan, finished):
    assert list_sources(make_plan(Snapshot(CODE_KEYS)).store_jobs) == ["a.png", "b.png"]
    assert make_plan(finished).is_empty()


def test_only_a_changed_file_is_measured_again(make_plan, finished):
    plan = make_plan(finished, FILES | {"b.png": "changed"})
    assert list_sources(plan.store_jobs) == ["b.png"]
    assert list_sources(complete_ingestion(plan).measure_jobs) == ["b.png"]


def test_a_renamed_file_is_published_but_not_measured(make_plan, finished):
    plan = complete_ingestion(make_plan(finished, {"a.png": "hash-a", "c.png": "hash-b"}))
    assert (plan.measure_jobs, list_sources(plan.publish_jobs)) == ([], ["c.png"])


def test_copies_are_measured_once(make_plan):
    plan = complete_ingestion(make_plan(Snapshot(CODE_KEYS), dict.fromkeys(FILES, "same")))
    assert [len(job.copies) for job in plan.measure_jobs] == [2]


def test_a_removed_file_makes_only_the_summary_stale(make_plan, finished):
    plan = make_plan(finished, {"a.png": "hash-a"})
    assert (plan.measure_jobs, plan.publish_jobs, plan.is_summary_stale) == ([], [], True)


def test_a_pixel_size_is_published_again_and_a_rectangle_is_measured_again(make_plan, finished):
    plan = make_plan(finished, sheet="file,pixel_size_um\na.png,2\n")
    assert (plan.measure_jobs, list_sources(plan.publish_jobs)) == ([], ["a.png"])
    plan = make_plan(finished, settings=["ignore=[{top: 0, left: 0, bottom: 2, right: 2}]"])
    assert list_sources(plan.measure_jobs) == ["a.png", "b.png"]


@pytest.mark.parametrize(
    ("stages", "read_count", "measure_count"),
    [(["report"], 0, 0), (["results", "report"], 0, 2), (["reading", "results", "report"], 2, 2)],
)
def test_changed_code_repeats_its_stage(make_plan, finished, stages, read_count, measure_count):
    code_keys = CODE_KEYS._replace(**dict.fromkeys(stages, "f" * 24))
    plan = make_plan(replace(finished, code_keys=code_keys))
    assert (len(plan.read_jobs), len(plan.measure_jobs)) == (read_count, measure_count)
    assert plan.is_summary_stale == bool(measure_count)
    assert plan.is_report_stale


def test_a_rejected_file_is_retried_only_with_other_bytes_or_code(make_plan):
    stored_keys = {Source(name, sha256).key for name, sha256 in FILES.items()}
    plan = make_plan(Snapshot(CODE_KEYS, stored_keys=stored_keys))
    reject = {"source": "a.png", "work_key": plan.read_jobs[0].key, "reason": "Damaged."}
    plan = update_snapshot(plan, rejects=[reject])
    assert (list_sources(plan.read_jobs), plan.rejects) == (["b.png"], [reject])
    for changed in (
        update_snapshot(plan, code_keys=CODE_KEYS._replace(reading="f" * 24)),
        make_plan(plan.snapshot, FILES | {"a.png": "repaired"}),
    ):
        assert changed.rejects == []
        assert "a.png" in list_sources([*changed.store_jobs, *changed.read_jobs])


def test_a_study_of_phases_without_labels_has_no_model(make_plan):
    plan = complete_ingestion(make_plan(Snapshot(CODE_KEYS), settings=["analysis=microstructure"]))
    with pytest.raises(NoLabelsError, match="needs labels or a model"):
        plan.is_empty()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["A,", "A,", "B,", "C,"], "1134"),
        (["A,", "A,", "A,", "A,"], "1234"),
        (["A,x", "B,x", "C,y", "D,y"], "1133"),
    ],
)
def test_groups_follow_folds_then_specimens_then_files(make_plan, cells, expected):
    files = {f"{number}.png": str(number) for number in range(1, 5)}
    rows = (f"{name},{row}\n" for name, row in zip(files, cells, strict=True))
    plan = make_plan(Snapshot(CODE_KEYS), files, sheet="file,specimen,fold\n" + "".join(rows))
    groups = assign_groups(list(complete_ingestion(plan).sources.values()))
    assert "".join(groups[sha256] for sha256 in "1234") == expected


def test_specimens_that_share_a_copy_are_one_group(make_plan):
    files = {"a.png": "1", "b.png": "2", "copy.png": "2", "c.png": "3", "d.png": "4"}
    sheet = "file,specimen\na,A\nb,A\ncopy,B\nc,B\nd,C\n"
    plan = complete_ingestion(make_plan(Snapshot(CODE_KEYS), files, sheet=sheet))
    assert assign_groups(list(plan.sources.values())) == {"1": "1", "2": "1", "3": "1", "4": "4"}
