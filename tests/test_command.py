"""`lazyred doctor` and `lazyred cache`."""

import pytest

import lazyred
from lazyred import cli
from lazyred.runtime import cache


def doctor(capsys):
    with pytest.raises(SystemExit) as stop:
        cli.main(["doctor"])
    return stop.value.code, capsys.readouterr().out


def test_doctor_tests_each_device(cuda_target, capsys):
    status, report = doctor(capsys)
    assert status == 0
    assert all(f"\n{part}" in report for part in ("CPU ", "GPU 0, ", "GPU compiler: NVRTC"))
    assert report.count("self-test passed") >= 2


def test_doctor_fails_on_a_wrong_result(emulated_driver, monkeypatch, capsys):
    cdist = lazyred.cdist
    monkeypatch.setattr(lazyred, "cdist", lambda x, y: cdist(x, y) * 2)
    status, report = doctor(capsys)
    assert status == 1
    assert "self-test FAILED" in report


def test_cache_info_and_clear(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("LAZYRED_CACHE_DIR", str(tmp_path))
    (tmp_path / "notes.txt").write_text("mine")
    cache.kernel_for("source", "cpu", "compiler", lambda: bytes(200_000))
    cli.main(["cache", "info"])
    cli.main(["cache", "clear"])
    assert capsys.readouterr().out.splitlines() == [
        f"{tmp_path} holds {size} MB of kernels" for size in (0.2, 0.0)
    ]
    assert (tmp_path / "notes.txt").read_text() == "mine"
