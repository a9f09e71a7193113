"""Archive a small workspace of this release, for the compatibility tests of later releases.

Run `python tests/releases/freeze.py` once per release, with that release installed, and commit the
archive. It contains one model of each stored type, and the input files to rerun them on.
"""

import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import microlake
from microlake.keys import VERSION
from microlake.simulate.studies import save_png, write_run
from microlake_lake.tables import TABLES

from support import SHAPE, draw_disc, simulate_diameters, write_steel_study
from tiny_dinov2 import write_checkpoint

with tempfile.TemporaryDirectory() as temporary_directory:
    root = Path(temporary_directory)
    os.environ["MICROLAKE_HOME"] = str(root / "home")
    write_run(
        root / "melt" / "run.avi", simulate_diameters(70, 14, 3), SHAPE, 1, labelled_frames=[2]
    )
    microlake.run(root / "melt", root / "out1", settings={"model": "starter", "pixel_size_um": 5})
    save_png(root / "powder" / "disc.png", draw_disc(40))
    (root / "powder" / "broken.png").write_bytes(b"broken")
    microlake.run(root / "powder", root / "out2", settings={"analysis": "particles"})
    texture_settings = {"microstructure.method": "texture", "limits.bainite.max_percent": 50}
    microlake.run(write_steel_study(root / "steel"), root / "out3", settings=texture_settings)
    microlake.run(write_steel_study(root / "forest"), root / "out4")
    backbone_settings = {"microstructure.backbone": str(write_checkpoint(root / "checkpoint"))}
    microlake.run(
        write_steel_study(root / "dinov2"),
        root / "out5",
        settings=texture_settings | backbone_settings,
    )
    write_run(
        root / "tuned" / "run.avi",
        simulate_diameters(70, 14, 3),
        SHAPE,
        2,
        labelled_frames=[1, 5, 9],
    )
    microlake.run(root / "tuned", root / "out6", settings={"particles.steps": 20})

    (root / "expected").mkdir()
    for name in TABLES:
        microlake.table(name).write_parquet(root / "expected" / f"{name}.parquet")
    shutil.copy(root / "steel" / "field3.png", root / "expected")
    shutil.copy(root / "tuned" / "run.avi", root / "expected")
    with tarfile.open(Path(__file__).with_name(f"{VERSION}.tar.xz"), "w:xz") as archive:
        for member in ("home/lake", "home/mlflow", "expected"):
            archive.add(root / member, member)
