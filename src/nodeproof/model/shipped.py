"""Where the built-in checks and thresholds are: at the top of a checkout, or inside the wheel."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
ROOT = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parents[1]
CHECKS = ROOT / "checks"
THRESHOLDS = ROOT / "thresholds.toml"
