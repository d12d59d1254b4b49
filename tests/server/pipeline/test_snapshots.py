import shutil
from pathlib import Path

import mastwatch
from mastwatch.config.detection import DetectionConfig
from mastwatch.detectors.suite import Suite
from mastwatch.server.pipeline import snapshots

CONFIG = DetectionConfig()


def test_a_snapshot_from_other_code_or_a_damaged_one_is_not_used():
    body = snapshots.dump(Suite())
    assert snapshots.load(body, CONFIG) == Suite()
    assert snapshots.load(bytes([body[0] ^ 1]) + body[1:], CONFIG) is None
    assert snapshots.load(body[:-5], CONFIG) is None


def test_a_run_with_a_custom_detector_is_replayed_instead():
    assert snapshots.load(snapshots.dump(Suite()), DetectionConfig(custom=("mine:Detector",))) is None


def test_a_snapshot_is_not_used_once_the_model_has_changed(tmp_path, monkeypatch):
    package = Path(mastwatch.__file__).parent
    for folder in ("detectors", "progress"):
        shutil.copytree(package / folder, tmp_path / folder)
    monkeypatch.setattr(mastwatch, "__file__", str(tmp_path / "__init__.py"))
    monkeypatch.setattr(snapshots, "_code_digest", snapshots._code_digest.__wrapped__)
    body = snapshots.dump(Suite())
    assert snapshots.load(body, CONFIG) == Suite()
    (tmp_path / "detectors" / "loop" / "model.json").write_text("{}")
    assert snapshots.load(body, CONFIG) is None
