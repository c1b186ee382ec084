"""The models that are not trained by gradients: kernel machines and forests."""
