"""`reco explain`: one pair worked out again from the input, without the jobs' kernels."""
