import shutil
from pathlib import Path

import pytest

import microlake
import microlake_tasks
from microlake.planning.code_keys import derive_code_keys, hash_packages


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("microlake/formats/media/tiff_tags.py", ["reading", "results", "report"]),
        ("microlake/sources.py", ["reading", "results", "report"]),
        ("microlake_tasks/ingest.py", ["reading", "results", "report"]),
        ("microlake/kinetics/laws.py", ["results", "report"]),
        ("microlake/particles/starter/locator.onnx", ["results", "report"]),
        ("microlake/reports/templates/page.html", ["report"]),
    ],
)
def test_an_edit_changes_the_keys_of_its_stage_and_the_later_ones(tmp_path, file, expected):
    packages = [
        shutil.copytree(Path(package.__file__).parent, tmp_path / package.__name__)
        for package in (microlake, microlake_tasks)
    ]
    before = derive_code_keys(hash_packages(packages))._asdict()
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes() + b"\n")
    (tmp_path / "microlake" / "__pycache__").mkdir(exist_ok=True)
    (tmp_path / "microlake" / "__pycache__" / "new.pyc").touch()
    after = derive_code_keys(hash_packages(packages))._asdict()
    assert [stage for stage in before if before[stage] != after[stage]] == expected
