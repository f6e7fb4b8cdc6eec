"""launch.template_file."""

import pytest

import placer
from placer.errors import InputError
from placer.importers.files.job import load_job

TEMPLATE = '{% extends "launch.sbatch" %}\n{% block options %}#SBATCH --requeue\n{% endblock %}\n'
JOB = "model: llama3-8b\ntraining: {seq_len: 2048, global_batch: 8}\nlaunch:\n"


def test_the_file_is_found_beside_the_model_and_the_saved_plan_outlives_it(tmp_path):
    (tmp_path / "my site.j2").write_text(TEMPLATE)
    (tmp_path / "model.yaml").write_text(JOB + "  template_file: my site.j2\n")
    placer.evaluate(tmp_path / "model.yaml", {"profile": "hgx-h100", "nodes": 1}, out=tmp_path)
    (tmp_path / "my site.j2").unlink()
    placer.Plan.load(tmp_path).write(tmp_path / "again")
    assert "\n#SBATCH --requeue\n" in (tmp_path / "again/launch.sbatch").read_text()


def test_a_mappings_path_starts_from_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "site.j2").write_text(TEMPLATE)
    monkeypatch.chdir(tmp_path)
    job = {"model": "llama3-8b", "training": {"seq_len": 8, "global_batch": 8}}
    assert load_job(job | {"launch": {"template_file": "site.j2"}}).launch.template == TEMPLATE


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("template_file: gone.j2", "gone.j2: no such file"),
        ("template_file: empty.j2", "empty.j2: is empty"),
        ("template_file: [a, b]", "write a file's path"),
        ("template_file: empty.j2\n  template: '{% x %}'", "keep one"),
        ("template_flie: empty.j2", "template_file"),
        ("template: site.j2", "a path goes in template_file"),
    ],
)
def test_a_fault_is_told_with_its_line(tmp_path, lines, message):
    (tmp_path / "empty.j2").touch()
    (tmp_path / "model.yaml").write_text(f"{JOB}  {lines}\n")
    with pytest.raises(InputError, match=f"model.yaml:4: launch.template.*{message}"):
        load_job(tmp_path / "model.yaml")
