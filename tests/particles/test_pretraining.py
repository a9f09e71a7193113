import typer
from typer.testing import CliRunner

from microlake.particles.pretraining import pretrain_starter
from microlake.particles.recipe import STARTER_DIRECTORY


def test_pretraining_command_is_reproducible(tmp_path):
    app, first, second = typer.Typer(), tmp_path / "first", tmp_path / "second"
    app.command()(pretrain_starter)
    options = ["--steps", "1", "--no-bfloat16", "--batch-size", "4", "--seed", "0"]
    for directory in (first, second):
        result = CliRunner().invoke(app, ["--folder", str(directory), *options])
        assert result.exit_code == 0, result.exception
    for path in STARTER_DIRECTORY.iterdir():
        assert (first / path.name).read_bytes() == (second / path.name).read_bytes()


def test_starter_is_smaller_than_5_mb():
    assert sum(path.stat().st_size for path in STARTER_DIRECTORY.iterdir()) < 5e6
