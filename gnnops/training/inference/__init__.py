"""Using a trained model: tables of predictions, large files, and explanations."""
