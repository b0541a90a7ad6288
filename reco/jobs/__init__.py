"""One module or folder for each job. Each plans ranges, and runs one task for each."""
