"""GEL-R2R's way of labelling, by people in Label Studio: exporting its tasks, and importing their results."""
