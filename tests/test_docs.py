"""Every Python block and `$ hdlss` line in the docs runs, page by page."""

import re
import shlex
from pathlib import Path

import pytest

from hdlss_jax.cli.main import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {}
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(compile(block, str(page), "exec"), names)
        elif language == "console":
            for line in re.findall(r"^\$ hdlss (.*)", block.replace("\\\n", " "), re.MULTILINE):
                assert run(shlex.split(line, comments=True)) == 0, line
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target


def test_the_readmes_first_command_prints_what_it_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    command, shown = re.search(r"&& hdlss (.*?)\n```\s+```text\n(.*?)```", text, re.DOTALL).groups()
    assert run(shlex.split(command)) == 0
    assert shown in capsys.readouterr().out
    assert (tmp_path / "study.png").read_bytes().startswith(b"\x89PNG")
