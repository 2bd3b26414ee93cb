"""What stages learn from: splits, collection, the store and labels."""
