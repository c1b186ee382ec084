"""Networks that the literature compares with: DGCNN, CapsGNN and Deep LRP."""
