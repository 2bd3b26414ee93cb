"""The scores in GELA's paper (tables 2 to 4), under our names for the metrics."""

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
}
_PERCENT = {"sr", "osr", "spl_ref", "sdtw"}


def published_scores(task: str, split: str) -> dict[str, dict[str, float]]:
    """Rates are fractions, as everywhere in Python."""
    return {
        method: {name: value / 100 if name in _PERCENT else value for name, value in row.items()}
        for method, row in _ROWS.get((task, split), {}).items()
    }
