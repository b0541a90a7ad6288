"""Runs any job: the partition plan, stages of tasks, checkpoints and the commit."""
