"""What every network has around its layers: encoders, the head, the blend and its coverage."""
