"""Tables of runs, as spreadsheets save them."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from placer import InputError
from placer.advise.accuracy import accuracy
from placer.importers.files.runs import read_runs

HEADER = "id,layers,hidden,ffn_hidden,heads,vocab,seq_len,global_batch,gpu,gpus,tp,gated_mlp,step_s"
CLEAN = f"{HEADER}\na,32,4096,14336,32,128256,8192,128,h100,8,2,1,12.91\n"
SEMICOLONS = CLEAN.replace(",", ";")


def read(tmp_path, content):
    path = tmp_path / "runs.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [run.model_dump(exclude={"place"}) for run in read_runs(path)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        SEMICOLONS.replace("12.91", "12,91").replace("128256", "128.256"),
        "sep=;\n" + SEMICOLONS,
        "Runs of March\n\n" + CLEAN.replace("\na", "\n,,,\n\na") + ",,,,\n",
        CLEAN.replace(HEADER, HEADER.upper().replace("_", " ")).replace("h100", " H100 "),
        CLEAN.replace("128256", '"128,256"').replace("8192", "8k").replace(",1,", ",TRUE,"),
        CLEAN.replace("4096", "4096.0").replace("12.91", '"12,91"'),
        CLEAN.replace("12.91", "12.91 s").replace("4096", "\uff14096"),
        f"$ cat runs.csv\n{CLEAN}$ \n",
    ],
)
def test_any_ordinary_form_reads_as_the_clean_one(tmp_path, content):
    (run,) = read(tmp_path, content)
    assert [run] == read(tmp_path, CLEAN)
    assert (run["vocab"], run["seq_len"], run["step_s"]) == (128_256, 8192, 12.91)


def test_a_number_that_reads_two_ways_is_not_guessed(tmp_path):
    (run,) = read(tmp_path, CLEAN.replace("12.91", '"1,291"'))
    assert "runs.csv:2: step_s: 1,291 could be read two ways" in run["error"]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (CLEAN.replace("hidden,ffn", "width,ffn"), "runs.csv:1: the header lacks hidden"),
        (CLEAN.replace("id,", "tp,"), "runs.csv:1: the column tp is there twice"),
        (CLEAN.replace("12.91", "12,91"), "runs.csv:2: has 14 cells under 13 columns"),
        (HEADER, "no rows"),
    ],
)
def test_a_broken_table_is_refused_with_its_line(tmp_path, content, said):
    with pytest.raises(InputError, match=said):
        read(tmp_path, content)


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.integers(0, len(CLEAN)), st.integers(0, 3), st.text('0179,;."k-e\n', max_size=9))
def test_mangled_text_gives_a_result_or_an_input_error(tmp_path, at, removed, inserted):
    path = tmp_path / "runs.csv"
    path.write_text(CLEAN[:at] + inserted + CLEAN[at + removed :])
    try:
        result = accuracy(path)
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert all(hasattr(run, "error") or run.step_s > 0 for run in result.runs)


@pytest.mark.parametrize(
    ("column", "meant"),
    [
        ("Micro Batch Size", "micro_batch"),
        ("MBS", "micro_batch"),
        ("pipeline_model_parallel_size", "pp"),
        ("cp_size", "cp"),
        ("precison", "precision"),
    ],
)
def test_a_column_under_another_name_is_not_left_to_its_default(tmp_path, column, meant):
    with pytest.raises(InputError, match=f"runs.csv:1: the column .* if it is {meant},"):
        read(tmp_path, CLEAN.replace("gated_mlp", column))


@pytest.mark.parametrize(
    "column", ["tflops", "pp_overlap", "tp_size", "note", "date", "cuda_graph"]
)
def test_a_column_of_the_users_own_is_passed_over(tmp_path, column):
    assert read(tmp_path, CLEAN.replace("gated_mlp", column)) == read(tmp_path, CLEAN)


@pytest.mark.parametrize("cell", ["8 12 12", '"8,12,12"', '"[8, 12, 12]"'])
def test_a_list_is_split_at_spaces_or_commas(tmp_path, cell):
    (run,) = read(tmp_path, CLEAN.replace("step_s", "stage_layers").replace("12.91", cell))
    assert run["stage_layers"] == (8, 12, 12)
