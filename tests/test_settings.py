"""Job files: what they may say, and how a faulty one is refused."""

import pytest

from deformer.errors import DeformerError
from deformer.files import data_dir, experiments_dir
from deformer.schema import find_job_file
from deformer.settings import read_job

JOB = """\
train:
  dataset: power
  batch_size: 128
  workers: 10
  learning_rate: 1.0e-5
  patience: 20
model:
  idx_embed_dim: 20
  mix_comps: 150
  mlp_layers: [128, 256, 512]
  nhead: 8
  dim_feedforward: 2048
  num_layers: 6
  dropout: 0.2
"""


@pytest.fixture
def read(tmp_path):
    def read(text, kind="tabular", encoding="utf-8"):
        (tmp_path / "job.yaml").write_bytes(text.encode(encoding))
        return read_job(tmp_path / "job.yaml", kind)

    return read


def test_the_tabular_and_ardm_scripts_take_the_same_file(read):
    settings = read(JOB)
    assert settings == read(JOB, "ardm")
    assert (settings.model.recipe, settings.train.seed, settings.train.has_budget) == ("paper", 2010, False)


@pytest.mark.parametrize(("text", "rate"), [("1e-5", 0.00001), ("3E-4", 0.0003)])
def test_exponents_without_a_point_are_numbers(read, text, rate):
    assert read(JOB.replace("1.0e-5", text)).train.learning_rate == rate


@pytest.mark.parametrize("text", ["fast", "yes", "0", "-1", ".nan", ".inf", "0,001", ""])
def test_a_bad_rate_is_refused_by_key(read, text):
    with pytest.raises(DeformerError, match=r"job\.yaml: train\.learning_rate"):
        read(JOB.replace("1.0e-5", text))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("dropout: 0.2\n", "dropout: 0.2\n" + JOB, "'train' is repeated on line 15"),
        ("workers: 10", "patience: 1", "'patience' is repeated on line 6"),
        ("patience: 20", "patiense: 3", r"train\.patiense .*did you mean train\.patience"),
        ("patience: 20", "dropout: 0.1", r"train\.dropout .*did you mean model\.dropout"),
        ("  nhead: 8\n", "", r"model\.nhead is missing"),
        ("  learning_rate: 1.0e-5\n", "", r"train\.learning_rate is missing"),
        ("nhead: 8", "nhead: 7", r"model\.nhead \(7\) must divide"),
        ("batch_size: 128", "batch_size: 1.5", r"train\.batch_size"),
        ("power", "mnist", r"train\.dataset: the tabular model takes power"),
        ("patience: 20", "schedule: linear", "linear needs max_steps"),
        ("  workers", "\tworkers", "line 4 is not valid YAML"),
        ("power", "!!python/object/apply:os.getcwd []", "line 2 is not valid YAML"),
        (JOB, "", "two mappings"),
    ],
    ids=lambda text: text[:24],
)
def test_a_fault_is_named(read, old, new, message):
    with pytest.raises(DeformerError, match=message):
        read(JOB.replace(old, new))


def test_all_faults_come_in_one_line(read):
    with pytest.raises(DeformerError) as error:
        read(JOB.replace("1.0e-5", "fast").replace("patience", "patiense").replace("  nhead: 8\n", ""))
    assert all(key in str(error.value) for key in ("train.learning_rate", "train.patiense", "model.nhead"))
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows_read_the_same(read, encoding):
    assert read(JOB.replace("\n", "\r\n"), encoding=encoding) == read(JOB)


def test_an_absent_batch_size_is_the_originals(read):
    text = JOB.replace("  batch_size: 128\n", "")
    assert read(text).train.batch_size == 128
    assert read(text.replace("power", "mnist"), "image").train.batch_size == 1
    assert read(text.replace("power", "physionet"), "csdi").train.batch_size == 1


def test_a_renamed_folder_keeps_its_job_file_unless_that_is_ambiguous(tmp_path):
    (tmp_path / "old.yaml").touch()
    assert find_job_file(tmp_path) == tmp_path / "old.yaml"
    (tmp_path / "other.yaml").touch()
    with pytest.raises(DeformerError, match=f"no job file .*{tmp_path.name}.yaml"):
        read_job(find_job_file(tmp_path), "tabular")


def test_folders_default_to_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("DEFORMER_EXPERIMENTS_DIR", raising=False)
    monkeypatch.setenv("DEFORMER_DATA_DIR", "")
    assert (experiments_dir(), data_dir()) == (tmp_path / "deformer_experiments", tmp_path / "deformer_data")
