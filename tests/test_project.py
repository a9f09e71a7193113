"""Checks of the documentation and the Docker Compose file."""

import re
import runpy
from pathlib import Path

from ruamel.yaml import YAML

from support import write_video_study

ROOT = Path(__file__).parents[1]


def test_generated_docs_are_up_to_date():
    for name, render_page in runpy.run_path(str(ROOT / "docs" / "generate.py"))["PAGES"].items():
        assert (ROOT / "docs" / name).read_text(encoding="utf-8") == render_page(), (
            "Run `make docs`"
        )


def test_relative_links_in_docs_resolve():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_python_api_examples_run(tmp_path, prefect_environment, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video_study(tmp_path / "mgo-2027")
    page = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, namespace)
    assert namespace["diffusivities"].height == 2
    assert namespace["mask"].shape == namespace["grey"].shape


def test_compose_file_has_no_default_password_and_binds_to_loopback():
    text = (ROOT / "infra" / "compose.yaml").read_text(encoding="utf-8")
    secrets = re.findall(r"\$\{(\w*(?:PASSWORD|SECRET)\w*)(.{2})", text)
    assert len(secrets) >= 3
    assert {operator for _, operator in secrets} == {":?"}
    services = YAML(typ="safe").load(text)["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert ports
    assert all(port.startswith("127.0.0.1:") for port in ports)
