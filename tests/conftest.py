import pytest
import torch


@pytest.fixture
def job(tmp_path, monkeypatch):
    """An empty job folder in an experiments folder of its own, trained on one CPU thread."""
    monkeypatch.setenv("DEFORMER_EXPERIMENTS_DIR", str(tmp_path))
    monkeypatch.setenv("DEFORMER_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    (tmp_path / "job").mkdir()
    yield tmp_path / "job"
    torch.set_num_threads(threads)
