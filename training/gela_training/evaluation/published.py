"""The scores in GELA's paper (tables 2 to 4), and AerialVLN's, under our names for the metrics."""

from pathlib import Path

from gela_envs.scores import metric_scale

# For each task and split: each row's figures, in metres or percent. HAMT's and GELA's SPL is `spl_ref`.
_ROWS: dict[tuple[str, str], dict[str, dict[str, float]]] = {
    ("r2r", "val_seen"): {
        "HAMT": {"tl": 11.15, "ne": 2.51, "sr": 76, "spl_ref": 72},
        "GELA, smo features": {"tl": 11.19, "ne": 2.39, "sr": 76, "spl_ref": 73},
    },
    ("r2r", "val_unseen"): {
        "HAMT": {"tl": 11.46, "ne": 2.29, "sr": 65.7, "spl_ref": 60.9},
        "GELA": {"tl": 11.75, "ne": 3.33, "sr": 69.2, "spl_ref": 63.4},
        "GELA, st features": {"tl": 11.56, "ne": 3.26, "sr": 69.3, "spl_ref": 64.2},
        "GELA, smo features": {"tl": 11.73, "ne": 3.11, "sr": 71.1, "spl_ref": 65.0},
    },
    ("cvdn", "val_seen"): {"HAMT": {"gp": 6.91}, "GELA": {"gp": 8.57}},
    ("cvdn", "val_unseen"): {"HAMT": {"gp": 5.13}, "GELA": {"gp": 5.86}},
    # As reprinted in OpenBMB/SimpleNav's benchmark notes. Its other tables are not at hand.
    ("aerial-s", "val_seen"): {
        "Seq2Seq": {"ne": 146.0, "sr": 4.8, "osr": 19.8, "sdtw": 1.6},
        "CMA": {"ne": 121.0, "sr": 3.0, "osr": 23.2, "sdtw": 0.6},
        "Seq2Seq, DAgger": {"ne": 85.5, "sr": 9.9, "osr": 24.1, "sdtw": 4.5},
        "CMA, DAgger": {"ne": 92.2, "sr": 9.9, "osr": 26.5, "sdtw": 3.7},
        "LAG": {"ne": 90.2, "sr": 7.2, "osr": 15.7, "sdtw": 2.4},
    },
}


def published_scores(task: str, split: str, data: str | Path | None) -> dict[str, dict[str, float]]:
    """Rates are fractions. The built-in worlds have none; AerialVLN-S is known by its folder."""
    if data is None:
        return {}
    if task == "aerial" and Path(data).absolute().name.lower().endswith("-s"):
        task = "aerial-s"
    return {
        method: {name: value / metric_scale(name) for name, value in row.items()}
        for method, row in _ROWS.get((task, split), {}).items()
    }
