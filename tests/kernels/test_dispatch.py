import pytest
import torch

from polytoken.kernels import dispatch


def test_a_gpu_host_with_no_c_compiler_gets_the_pytorch_kernels(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(dispatch, "_obstacle", dispatch._obstacle.__wrapped__)
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", "")
    with pytest.warns(UserWarning, match="slower PyTorch kernels"):
        assert "gcc or clang" in dispatch.backend("cuda")
